package main

import (
	"encoding/binary"
	"maps"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
)

const (
	schemaRevision = "0a1b2c3d"

	avroSchema = `{"type":"record","name":"Order","fields":[
	{"name":"id","type":"string"},{"name":"customer","type":"string"},{"name":"quantity","type":"long"},
	{"name":"total","type":"double"},{"name":"paid","type":"boolean"},
	{"name":"tags","type":{"type":"array","items":"string"}},
	{"name":"address","type":{"type":"record","name":"Address","fields":[
		{"name":"street","type":"string"},{"name":"city","type":"string"},{"name":"zip","type":"string"}]}},
	{"name":"note","type":"string"}]}`

	protoSchema = `syntax = "proto3";
message Order {
	message Address { string street = 1; string city = 2; string zip = 3; }
	string id = 1; string customer = 2; int64 quantity = 3; double total = 4; bool paid = 5;
	repeated string tags = 6; Address address = 7; string note = 8;
}`
)

// schemaJob writes to BigQuery by a topic schema.
func schemaJob(file, definition string) func(site) job {
	return func(s site) job {
		env := append(dataJob(s).sidepostEnv, "SIDEPOST_USE_TOPIC_SCHEMA=true", "SIDEPOST_TOPIC="+topic, "SIDEPOST_SCHEMA_FILE="+file, "SIDEPOST_MESSAGE_ENCODING=binary")
		if s.source == fromPubSub {
			env = append(env, "SIDEPOST_SCHEMA_REVISION="+schemaRevision)
		}
		return job{files: map[string]string{file: definition}, sidepostEnv: env}
	}
}

func schemaAttributes() map[string]string {
	attributes := maps.Clone(orderAttributes)
	attributes[message.SchemaNameAttribute] = project + "/schemas/orders-schema"
	attributes[message.SchemaEncodingAttribute] = "BINARY"
	attributes[message.SchemaRevisionAttribute] = schemaRevision
	return attributes
}

// encodeAvro returns a paid order in avroSchema.
func encodeAvro(o orderFields) []byte {
	texts := func(b []byte, values ...string) []byte {
		for _, v := range values {
			b = append(binary.AppendVarint(b, int64(len(v))), v...)
		}
		return b
	}
	b := binary.AppendVarint(texts(nil, o.ID, o.Customer), o.Quantity)
	b = append(binary.LittleEndian.AppendUint64(b, math.Float64bits(o.Total)), 1)
	if len(o.Tags) > 0 {
		b = texts(binary.AppendVarint(b, int64(len(o.Tags))), o.Tags...)
	}
	return texts(append(b, 0), o.Address.Street, o.Address.City, o.Address.Zip, o.Note)
}

// encodeProto returns a paid order in protoSchema.
func encodeProto(o orderFields) []byte {
	b := wire.AppendField(wire.AppendField(nil, 1, o.ID), 2, o.Customer)
	b = wire.AppendVarint(b, 3, uint64(o.Quantity))
	b = protowire.AppendFixed64(protowire.AppendTag(b, 4, protowire.Fixed64Type), math.Float64bits(o.Total))
	b = wire.AppendVarint(b, 5, 1)
	for _, tag := range o.Tags {
		b = wire.AppendField(b, 6, tag)
	}
	address := wire.AppendField(wire.AppendField(wire.AppendField(nil, 1, o.Address.Street), 2, o.Address.City), 3, o.Address.Zip)
	return wire.AppendField(wire.AppendField(b, 7, address), 8, o.Note)
}
