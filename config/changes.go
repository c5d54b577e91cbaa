package config

import (
	"reflect"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
)

// Changes says how the declared resources differ, a line for each. It names fields
// and never their values, which may be secrets.
func Changes(before, after *Config) (lines []string) {
	lines = append(lines, compare(before.Schemas, after.Schemas, changedFields[*pubsubpb.Schema])...)
	lines = append(lines, compare(before.Topics, after.Topics, changedFields[*pubsubpb.Topic])...)
	return append(lines, compare(before.Subscriptions, after.Subscriptions, func(a, b Subscription) []string {
		fields := changedFields(a.Subscription, b.Subscription)
		for _, v := range deliveryVariables {
			if !reflect.ValueOf(a.Delivery).FieldByIndex(v.Index).Equal(reflect.ValueOf(b.Delivery).FieldByIndex(v.Index)) {
				fields = append(fields, "delivery."+camel(v.name))
			}
		}
		if a.Delivery.FileColumns != b.Delivery.FileColumns {
			fields = append(fields, "columns")
		}
		return fields
	})...)
}

func compare[R interface{ GetName() string }](before, after []R, changed func(a, b R) []string) (lines []string) {
	left := map[string]R{}
	for _, r := range before {
		left[r.GetName()] = r
	}
	for _, r := range after {
		old, existed := left[r.GetName()]
		delete(left, r.GetName())
		if !existed {
			lines = append(lines, r.GetName()+": added")
		} else if fields := changed(old, r); len(fields) > 0 {
			lines = append(lines, r.GetName()+": changed "+strings.Join(fields, ", "))
		}
	}
	for _, r := range before {
		if _, gone := left[r.GetName()]; gone {
			lines = append(lines, r.GetName()+": no longer declared; nothing is deleted")
		}
	}
	return lines
}

func changedFields[M proto.Message](a, b M) (names []string) {
	x, y := a.ProtoReflect(), b.ProtoReflect()
	for i, fields := 0, x.Descriptor().Fields(); i < fields.Len(); i++ {
		if f := fields.Get(i); x.Has(f) != y.Has(f) || x.Has(f) && !x.Get(f).Equal(y.Get(f)) {
			names = append(names, f.JSONName())
		}
	}
	return names
}
