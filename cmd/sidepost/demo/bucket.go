package demo

import (
	"context"
	"errors"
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
	folder := filepath.Join(b.dir, bucketName)
	files, err := os.ReadDir(folder)
	for ; len(files) == 0; files, err = os.ReadDir(folder) {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("no file reached the bucket: %w", errors.Join(context.Cause(ctx), err))
		}
	}
	text, err := os.ReadFile(filepath.Join(folder, files[0].Name()))
	if err != nil {
		return err
	}
	if string(text) != strings.Join(orders, "\n")+"\n" {
		return fmt.Errorf("the file holds %q, not the orders", text)
	}
	fmt.Fprintf(out, "\nWritten to the Cloud Storage bucket %s, here a local folder:\n  %s, with all %d orders\n", bucketName, files[0].Name(), len(orders))
	return nil
}
