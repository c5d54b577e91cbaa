package bigquerytest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	rest "google.golang.org/api/bigquery/v2"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// REST serves the part of BigQuery's REST API that it takes to create a table,
// read it with "SELECT TO_JSON_STRING(t) FROM `TABLE` AS t", and delete it.
func (s *Server) REST() http.Handler {
	const tables = "/projects/{project}/datasets/{dataset}/tables"
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+tables, s.insertTable)
	mux.HandleFunc("DELETE "+tables+"/{table}", func(w http.ResponseWriter, r *http.Request) {
		s.DeleteTable(r.PathValue("project") + "." + r.PathValue("dataset") + "." + r.PathValue("table"))
		w.WriteHeader(http.StatusNoContent)
	})
	mux.HandleFunc("POST /projects/{project}/queries", s.query)
	return mux
}

func (s *Server) insertTable(w http.ResponseWriter, r *http.Request) {
	var given rest.Table
	if err := json.NewDecoder(r.Body).Decode(&given); err != nil || given.TableReference == nil || given.Schema == nil {
		http.Error(w, "not a table", http.StatusBadRequest)
		return
	}
	t := &table{}
	t.columns = t.convert(given.Schema.Fields)
	if given.TableConstraints != nil {
		t.key = given.TableConstraints.PrimaryKey.Columns
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tables[r.PathValue("project")+"."+r.PathValue("dataset")+"."+given.TableReference.TableId] = t
	_ = json.NewEncoder(w).Encode(given)
}

func (t *table) convert(fields []*rest.TableFieldSchema) (columns []*Column) {
	for _, f := range fields {
		kind := cmp.Or(map[string]string{"FLOAT64": "DOUBLE", "RECORD": "STRUCT"}[f.Type], f.Type)
		c := Columns(fmt.Sprint(f.Name, " ", kind, " ", f.Mode))[0]
		c.Precision, c.Scale, c.Fields = f.Precision, f.Scale, t.convert(f.Fields)
		if f.RangeElementType != nil {
			c.RangeElementType = &storagepb.TableFieldSchema_FieldElementType{Type: Columns("x " + f.RangeElementType.Type)[0].Type}
		}
		if f.TimestampPrecision != nil {
			c.TimestampPrecision = wrapperspb.Int64(*f.TimestampPrecision)
		}
		if f.RoundingMode == "ROUND_HALF_EVEN" {
			t.halfEven = append(t.halfEven, f.Name)
		}
		columns = append(columns, c)
	}
	return columns
}

var wholeTable = regexp.MustCompile("^SELECT TO_JSON_STRING\\(t\\) FROM `([^`]+)` AS t$")

func (s *Server) query(w http.ResponseWriter, r *http.Request) {
	var request rest.QueryRequest
	_ = json.NewDecoder(r.Body).Decode(&request) // then no query matches
	s.mu.Lock()
	defer s.mu.Unlock()
	match := wholeTable.FindStringSubmatch(request.Query)
	if match == nil || s.tables[match[1]] == nil || request.UseLegacySql == nil || *request.UseLegacySql {
		http.Error(w, "not a query of one whole table", http.StatusBadRequest)
		return
	}
	t, response := s.tables[match[1]], rest.QueryResponse{JobComplete: true}
	for _, row := range t.current() {
		response.Rows = append(response.Rows, &rest.TableRow{F: []*rest.TableCell{{V: toJSON(t.columns, row).String()}}})
	}
	_ = json.NewEncoder(w).Encode(response)
}

// current returns the rows with the changes applied. Of the changes to a row
// that one append has without sequence numbers, BigQuery is reported to keep the first.
func (t *table) current() []Row {
	if t.key == nil {
		return t.rows
	}
	type change struct {
		row      Row
		appended int
	}
	latest := map[string]change{}
	for i, row := range t.rows {
		var key strings.Builder
		for _, name := range t.key {
			fmt.Fprintf(&key, "%q", fmt.Sprint(row[name]))
		}
		appended, _ := slices.BinarySearch(t.appends, i+1)
		before, exists := latest[key.String()]
		order := slices.Compare(sequenceOf(row), sequenceOf(before.row))
		if !exists || order > 0 || order == 0 && appended > before.appended {
			latest[key.String()] = change{row, appended}
		}
	}
	var rows []Row
	for _, key := range slices.Sorted(maps.Keys(latest)) {
		if row := latest[key].row; row[changeType] != "DELETE" {
			rows = append(rows, row)
		}
	}
	return rows
}

func sequenceOf(row Row) (parts []uint64) {
	text, _ := row[changeSequence].(string)
	for part := range strings.SplitSeq(text, "/") {
		n, _ := strconv.ParseUint(part, 16, 64) // it was checked
		parts = append(parts, n)
	}
	return parts
}

// toJSON gives a row the forms of TO_JSON_STRING, where they differ from a Row's.
func toJSON(columns []*Column, row Row) Row {
	out := Row{}
	for _, c := range columns {
		switch value := row[c.Name].(type) {
		case nil:
			out[c.Name] = nil
			if c.Mode == storagepb.TableFieldSchema_REPEATED {
				out[c.Name] = []any{}
			}
		case []any:
			items := make([]any, len(value))
			for i, item := range value {
				items[i] = toJSON([]*Column{c}, Row{c.Name: item})[c.Name]
			}
			out[c.Name] = items
		case Row:
			inner := c.Fields
			if c.Type == storagepb.TableFieldSchema_RANGE {
				inner = Columns("start STRING, end STRING")
			}
			out[c.Name] = toJSON(inner, value)
		default:
			out[c.Name] = scalarToJSON(c.Type, value)
		}
	}
	return out
}

func scalarToJSON(kind storagepb.TableFieldSchema_Type, value any) any {
	const exact = 1 << 53
	text := fmt.Sprint(value)
	switch kind {
	case storagepb.TableFieldSchema_INT64, storagepb.TableFieldSchema_NUMERIC, storagepb.TableFieldSchema_BIGNUMERIC:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && -exact <= n && n <= exact {
			return n
		}
		return text
	case storagepb.TableFieldSchema_INTERVAL: // right only where every part is above zero
		parts := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("- :", r) })
		return fmt.Sprintf("P%sY%sM%sDT%sH%sM%sS", parts[0], parts[1], parts[2], parts[3], parts[4], parts[5])
	default:
		return value
	}
}
