package destination

import (
	"encoding/json/jsontext"
	"encoding/json/v2"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/config"
)

// A description is stored with each intent, so later versions must read it.
type description struct {
	Subscription   []byte `json:"subscription"`
	Format         string `json:"format,omitzero"`
	Columns        string `json:"columns,omitzero"`
	Compression    string `json:"compression,omitzero"`
	Base64Decimals bool   `json:"base64Decimals,omitzero"`
}

// Describe encodes what it takes to settle a batch of an export, even after the
// subscription has changed. Equal settings give equal bytes.
func Describe(sub config.Subscription) []byte {
	var d description
	settings := &pubsubpb.Subscription{Name: sub.GetName()}
	if table := sub.GetBigqueryConfig(); table != nil {
		settings.BigqueryConfig = &pubsubpb.BigQueryConfig{Table: table.GetTable(), ServiceAccountEmail: table.GetServiceAccountEmail()}
	} else { // a file is written again
		settings.CloudStorageConfig, settings.MessageTransforms = sub.GetCloudStorageConfig(), sub.GetMessageTransforms()
		d = description{nil, sub.Delivery.FileFormat, sub.Delivery.FileColumns, sub.Delivery.FileCompression, sub.Delivery.Base64Decimals}
	}
	d.Subscription, _ = proto.MarshalOptions{Deterministic: true}.Marshal(settings) // it was validated
	encoded, _ := json.Marshal(d, jsontext.AllowInvalidUTF8(true))
	return encoded
}

// Described decodes the result of Describe.
func Described(encoded []byte) (config.Subscription, error) {
	var d description
	sub := config.Subscription{Subscription: &pubsubpb.Subscription{}}
	if err := json.Unmarshal(encoded, &d); err != nil {
		return sub, err
	}
	sub.Delivery = config.Delivery{FileFormat: d.Format, FileColumns: d.Columns, FileCompression: d.Compression, Base64Decimals: d.Base64Decimals}
	return sub, proto.Unmarshal(d.Subscription, sub.Subscription)
}
