package demo

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/parquet-go/parquet-go"
)

// A lake is a bucket of Parquet files by day, in the folder of the other bucket.
type lake struct{ dir, columnsFile string }

// Its file closes at the flow limit, with the orders before the bad one.
func (l lake) subscription() string {
	return fmt.Sprintf("{name: orders-lake, topic: orders, cloudStorageConfig: {bucket: lake, filenameDatetimeFormat: YYYYMMDDhhmmss, filenameSuffix: .parquet}, "+
		"delivery: {maxOutstandingMessages: %d, cloudStorageOutputFormat: parquet, cloudStorageColumnsFile: %q, cloudStoragePartitionBy: day}}",
		badOrder, l.columnsFile)
}

func (lake) variables() []string { return nil }

func (l lake) show(ctx context.Context, out io.Writer, _ *run) error {
	bucket := filepath.Join(l.dir, "lake")
	path, err := awaitFile(ctx, filepath.Join(bucket, "*", "*"))
	if err != nil {
		return err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	file, err := parquet.OpenFile(bytes.NewReader(content), int64(len(content)))
	if err != nil {
		return err
	}
	var columns []string
	for _, field := range file.Schema().Fields() {
		columns = append(columns, field.Name()+" "+field.Type().String())
	}
	name, _ := filepath.Rel(bucket, path) // it is inside
	fmt.Fprintf(out, "\nWritten as Parquet to the bucket lake:\n  %s\n  %d rows of %s\n", name, file.NumRows(), strings.Join(columns, ", "))
	return nil
}
