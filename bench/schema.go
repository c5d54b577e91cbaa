package main

import (
	"encoding/binary"
	"maps"
	"math"
	"strings"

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
		return job{
			files: map[string]string{file: definition},
			sidepostEnv: append(dataJob(s).sidepostEnv, "SIDEPOST_USE_TOPIC_SCHEMA=true", "SIDEPOST_TOPIC=orders",
				"SIDEPOST_SCHEMA_FILE="+file, "SIDEPOST_SCHEMA_REVISION="+schemaRevision, "SIDEPOST_MESSAGE_ENCODING=binary"),
		}
	}
}

func schemaAttributes() map[string]string {
	attributes := maps.Clone(orderAttributes)
	attributes[message.SchemaNameAttribute] = project + "/schemas/orders-schema"
	attributes[message.SchemaEncodingAttribute] = "BINARY"
	attributes[message.SchemaRevisionAttribute] = schemaRevision
	return attributes
}

// encodeAvro returns a whole order, with the note of o, in avroSchema.
func encodeAvro(o order) []byte {
	texts := func(b []byte, values ...string) []byte {
		for _, v := range values {
			b = append(binary.AppendVarint(b, int64(len(v))), v...)
		}
		return b
	}
	b := binary.AppendVarint(texts(nil, strings.Repeat("0", numberWidth), "Ada Example"), 3)
	b = append(binary.LittleEndian.AppendUint64(b, math.Float64bits(59.97)), 1)
	b = append(texts(binary.AppendVarint(b, 3), "gift", "express", "fragile"), 0)
	return texts(b, "1 Example Street", "Springfield", "12345", string(o.note()))
}

// encodeProto returns a whole order, with the note of o, in protoSchema.
func encodeProto(o order) []byte {
	b := wire.AppendField(wire.AppendField(nil, 1, strings.Repeat("0", numberWidth)), 2, "Ada Example")
	b = protowire.AppendVarint(protowire.AppendTag(b, 3, protowire.VarintType), 3)
	b = protowire.AppendFixed64(protowire.AppendTag(b, 4, protowire.Fixed64Type), math.Float64bits(59.97))
	b = protowire.AppendVarint(protowire.AppendTag(b, 5, protowire.VarintType), 1)
	for _, tag := range []string{"gift", "express", "fragile"} {
		b = wire.AppendField(b, 6, tag)
	}
	address := wire.AppendField(wire.AppendField(wire.AppendField(nil, 1, "1 Example Street"), 2, "Springfield"), 3, "12345")
	return wire.AppendField(wire.AppendField(b, 7, address), 8, o.note())
}
