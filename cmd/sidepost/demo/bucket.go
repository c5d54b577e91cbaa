package demo

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const bucketName = "archive"

// A bucket is a Cloud Storage bucket kept in a local folder.
type bucket struct {
	dir           string
	ordersPerFile int
}

// A file usually stays open for minutes. This one closes at its flow limit,
// and its name has no colon, which Windows would refuse.
func (b bucket) subscription() string {
	return fmt.Sprintf("{name: orders-files, topic: orders, delivery: {maxOutstandingMessages: %d}, cloudStorageConfig: "+
		"{bucket: %s, filenamePrefix: orders_, filenameDatetimeFormat: YYYY-MM-DDThh_mm_ssZ, filenameSuffix: .txt}}", b.ordersPerFile, bucketName)
}

func (b bucket) variables() []string { return []string{"SIDEPOST_CLOUD_STORAGE_DIR=" + b.dir} }

func (b bucket) show(ctx context.Context, out io.Writer, _ *run) error {
	file, err := awaitFile(ctx, filepath.Join(b.dir, bucketName, "*"))
	if err != nil {
		return err
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if string(text) != strings.Join(orders, "\n")+"\n" {
		return fmt.Errorf("the file holds %q, not the orders", text)
	}
	fmt.Fprintf(out, "\nWritten to the Cloud Storage bucket %s, here a local folder:\n  %s, with all %d orders\n", bucketName, filepath.Base(file), len(orders))
	return nil
}

// awaitFile returns the first file that matches a pattern.
func awaitFile(ctx context.Context, pattern string) (string, error) {
	for {
		if files, _ := filepath.Glob(pattern); len(files) > 0 { // the pattern is well formed
			return files[0], nil
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return "", fmt.Errorf("no file reached the bucket: %w", context.Cause(ctx))
		}
	}
}
