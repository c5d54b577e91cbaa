package main

import (
	"errors"
	"fmt"
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/rules/schema"
	"github.com/sidepost/sidepost/sinks/row"
)

type schemaCommand struct {
	File         string `arg:"" optional:"" help:"Sample messages, a JSON object on each line; - for standard input. Without it, the topic's schema is used."`
	Subscription string `placeholder:"SUB" help:"Whose topic and metadata setting to go by, if the settings have several."`
	Metadata     bool   `help:"Add the metadata columns, even if no subscription writes them."`
}

func (schemaCommand) Help() string {
	return `The result suits "bq mk", a local table, and the columns file of a Parquet export.

Example:

	sidepost schema orders.jsonl > columns.json
	SIDEPOST_SCHEMA_FILE=order.avsc sidepost schema --metadata`
}

func (c schemaCommand) Run() error {
	cfg, err := loadSettings()
	if err != nil {
		return err
	}
	if c.Subscription != "" {
		sub, declared := cfg.Subscription(resource.Name(resource.Subscription, cfg.Project, c.Subscription))
		if !declared {
			return fmt.Errorf("the settings declare no subscription %s", sub.Name)
		}
		cfg.Subscriptions, cfg.Schemas = []config.Subscription{sub}, []*pubsubpb.Schema{cfg.SchemaOf(cfg.Topic(sub.Topic))}
	}
	var columns row.Schema
	if c.File != "" {
		columns, err = inferColumns(c.File)
	} else {
		columns, err = topicColumns(cfg.Schemas)
	}
	if err != nil {
		return err
	}
	if c.Metadata || slices.ContainsFunc(cfg.Subscriptions, writesMetadata) {
		given := len(columns.GetFields())
		columns = columns.WithMetadata()
		if len(columns.GetFields()) < given+row.MetadataColumns {
			return errors.New("a field has the name of a metadata column (subscription_name, message_id, publish_time or attributes); rename it, or write no metadata")
		}
	}
	text, err := columns.JSON()
	if err != nil {
		return err
	}
	return say("%s", text)
}

func writesMetadata(s config.Subscription) bool {
	return s.GetBigqueryConfig().GetWriteMetadata() || s.GetCloudStorageConfig().GetAvroConfig().GetWriteMetadata()
}

func inferColumns(file string) (row.Schema, error) {
	input, err := openInput(file)
	if err != nil {
		return row.Schema{}, err
	}
	defer input.Close()
	var samples row.Inferrer
	if err := (messageFlags{}).eachMessage(input, func(line int, m message.Message) error { return samples.Add(line, m.Data) }); err != nil {
		return row.Schema{}, err
	}
	return samples.Schema()
}

func topicColumns(declared []*pubsubpb.Schema) (row.Schema, error) {
	switch {
	case len(declared) == 0 || declared[0] == nil:
		return row.Schema{}, errors.New("the topic has no schema; set SIDEPOST_SCHEMA_FILE, or name a file of sample messages")
	case len(declared) > 1:
		return row.Schema{}, errors.New("the settings have several schemas; choose one with --subscription")
	}
	revision, err := schema.Compile(declared[0])
	if err != nil {
		return row.Schema{}, err
	}
	return row.TopicSchema(revision)
}
