package e2e

import "testing"

// Variables that many tests set.
const (
	withDeadLetters = "SIDEPOST_DEAD_LETTER_TOPIC=" + deadTopic // after the default of five attempts
	inKeyOrder      = "SIDEPOST_ENABLE_MESSAGE_ORDERING=true"
	onlyTagA        = `SIDEPOST_MESSAGE_FILTER=attributes.t = "a"`
	byTableSchema   = "SIDEPOST_USE_TABLE_SCHEMA=true"
	byTopicSchema   = "SIDEPOST_USE_TOPIC_SCHEMA=true"
	logIDs          = "SIDEPOST_LOG_MESSAGE_IDS=true"
)

// transformsFile is in the form that gcloud reads.
func transformsFile(t *testing.T) string {
	return "SIDEPOST_MESSAGE_TRANSFORMS_FILE=" + writeFile(t, "transforms.yaml", `
- javascriptUdf:
    functionName: shout
    code: |
      function shout(message) {
        if (message.data === "drop") return null;
        if (message.data === "throw") throw new Error("no good");
        return {data: message.data.toUpperCase()};
      }
`)
}

// eventSchemaFile gives the default topic an Avro schema of a string s and a timestamp t, both nullable.
func eventSchemaFile(t *testing.T) string {
	return "SIDEPOST_SCHEMA_FILE=" + writeFile(t, "event.avsc", `{"type":"record","name":"Event","fields":[
	{"name":"s","type":["null","string"],"default":null},
	{"name":"t","type":["null",{"type":"long","logicalType":"timestamp-micros"}],"default":null}]}`)
}
