package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"cloud.google.com/go/bigquery/storage/managedwriter"
	"cloud.google.com/go/bigquery/storage/managedwriter/adapt"
	"cloud.google.com/go/pubsub/v2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/sidepost/sidepost/rules/resource"
)

const (
	appendRows   = 1000
	appendPeriod = 100 * time.Millisecond
)

type encoded struct {
	message *pubsub.Message
	row     []byte
}

// bigQuery writes to HOST/projects/P/datasets/D/tables/T, in plaintext.
func bigQuery(ctx context.Context, subscriber *pubsub.Subscriber, destination string) error {
	host, table, _ := strings.Cut(destination, "/")
	conn, err := grpc.NewClient("passthrough:///"+host, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	client, err := managedwriter.NewClient(ctx, resource.Project(subscriber.String()), option.WithGRPCConn(conn))
	if err != nil {
		return err
	}
	defer client.Close()
	var descriptor protoreflect.MessageDescriptor
	connections := make([]*managedwriter.ManagedStream, streams)
	for i := range connections {
		if connections[i], descriptor, err = openTable(ctx, client, table); err != nil {
			return fmt.Errorf("open %s: %w", table, err)
		}
	}

	rows := make(chan encoded, appendRows)
	var appending sync.WaitGroup
	defer appending.Wait()
	defer close(rows)
	for _, stream := range connections {
		appending.Go(func() { appendBatches(ctx, stream, rows) })
	}
	subscriber.ReceiveSettings.MaxOutstandingMessages = exportOutstanding
	return subscriber.Receive(ctx, func(_ context.Context, m *pubsub.Message) {
		value := dynamicpb.NewMessage(descriptor)
		parseErr := protojson.Unmarshal(m.Data, value)
		row, err := proto.Marshal(value)
		if err := errors.Join(parseErr, err); err != nil {
			log.Printf("encode message %s: %v", m.ID, err)
			m.Nack()
			return
		}
		rows <- encoded{m, row}
	})
}

func openTable(ctx context.Context, client *managedwriter.Client, table string) (*managedwriter.ManagedStream, protoreflect.MessageDescriptor, error) {
	info, err := client.GetWriteStream(ctx, &storagepb.GetWriteStreamRequest{Name: table + "/streams/_default", View: storagepb.WriteStreamView_FULL})
	if err != nil {
		return nil, nil, err
	}
	root, err := adapt.StorageSchemaToProto2Descriptor(info.TableSchema, "root")
	if err != nil {
		return nil, nil, err
	}
	descriptor := root.(protoreflect.MessageDescriptor)
	normal, err := adapt.NormalizeDescriptor(descriptor)
	if err != nil {
		return nil, nil, err
	}
	stream, err := client.NewManagedStream(ctx, managedwriter.WithDestinationTable(table),
		managedwriter.WithType(managedwriter.DefaultStream), managedwriter.WithSchemaDescriptor(normal))
	return stream, descriptor, err
}

// appendBatches sends each batch without waiting for the last, until rows closes.
func appendBatches(ctx context.Context, stream *managedwriter.ManagedStream, rows <-chan encoded) {
	var settling sync.WaitGroup
	defer settling.Wait()
	for group := range batches(rows, batchSize(appendRows), appendPeriod) {
		messages, batch := make([]*pubsub.Message, len(group)), make([][]byte, len(group))
		for i, e := range group {
			messages[i], batch[i] = e.message, e.row
		}
		result, err := stream.AppendRows(ctx, batch)
		settling.Go(func() {
			if err == nil {
				_, err = result.GetResult(ctx)
			}
			settle(messages, err)
		})
	}
}
