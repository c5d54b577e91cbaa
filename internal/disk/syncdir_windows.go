package disk

// syncDir does nothing: Windows cannot sync a folder that os.Open opened, and
// NTFS journals names.
func syncDir(string) error { return nil }
