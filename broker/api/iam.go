package api

import (
	"context"
	"slices"
	"strings"

	"cloud.google.com/go/iam/apiv1/iampb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/sidepost/sidepost/rules/resource"
)

// policies is the IAMPolicy service. Policies are kept for the tools that
// manage them, and are not enforced.
type policies struct {
	iampb.UnimplementedIAMPolicyServer
	Options
}

func checkPolicyHolder(name string) error {
	if !slices.ContainsFunc([]resource.Kind{resource.Topic, resource.Subscription, resource.Snapshot, resource.Schema},
		func(kind resource.Kind) bool { return resource.Check(kind, name) == nil }) {
		return invalid("invalid resource name %.300q: it must be the full name of a topic, subscription, snapshot or schema", name)
	}
	return nil
}

func (p *policies) GetIamPolicy(_ context.Context, req *iampb.GetIamPolicyRequest) (*iampb.Policy, error) {
	if err := checkPolicyHolder(req.GetResource()); err != nil {
		return nil, err
	}
	return p.Policies.Policy(req.GetResource())
}

func (p *policies) SetIamPolicy(_ context.Context, req *iampb.SetIamPolicyRequest) (*iampb.Policy, error) {
	if err := checkPolicyHolder(req.GetResource()); err != nil {
		return nil, err
	}
	if req.GetPolicy() == nil {
		return nil, invalid("policy is required")
	}
	mask := req.GetUpdateMask()
	if len(mask.GetPaths()) == 0 {
		mask = &fieldmaskpb.FieldMask{Paths: []string{"bindings"}}
	}
	return p.Policies.UpdatePolicy(req.GetResource(), req.GetPolicy().GetEtag(), func(policy *iampb.Policy) error {
		if err := applyMask(policy, req.GetPolicy(), mask); err != nil {
			return err
		}
		policy.Version = 1
		for i, binding := range policy.GetBindings() {
			if !strings.Contains(binding.GetRole(), "roles/") {
				return invalid("policy.bindings[%d].role is %.100q; it must read like roles/pubsub.publisher", i, binding.GetRole())
			}
			if binding.GetCondition() != nil {
				policy.Version = 3
			}
		}
		return nil
	})
}

// TestIamPermissions grants all that is asked, since nothing is enforced.
func (p *policies) TestIamPermissions(ctx context.Context, req *iampb.TestIamPermissionsRequest) (*iampb.TestIamPermissionsResponse, error) {
	_, err := p.GetIamPolicy(ctx, &iampb.GetIamPolicyRequest{Resource: req.GetResource()})
	return &iampb.TestIamPermissionsResponse{Permissions: req.GetPermissions()}, err
}
