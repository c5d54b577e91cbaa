package jetstream

import "testing"

func TestOldServersAreRefused(t *testing.T) {
	for version, ok := range map[string]bool{"2.9.25": false, "2.12.4": false, "2.14.0-RC.1": true, "3.0.0": true} {
		if err := checkVersion(version); (err == nil) != ok {
			t.Errorf("%s: %v", version, err)
		}
	}
}
