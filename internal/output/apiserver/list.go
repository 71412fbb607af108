package apiserver

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/internal/kube/tables"
	"github.com/etcdrescue/etcdrescue/internal/query/browse"
)

func (x *exchange) get(ctx context.Context, query browse.Query, subresource string, f form) error {
	reader, layout := x.moment.Read(query), query.Resource.Layout
	var item *browse.Item
	err := reader.List(ctx, "", func(found *browse.Item) error {
		item = found
		return nil
	})
	x.warn(reader.Warnings()...)
	switch {
	case err != nil:
		return err
	case item == nil:
		return apierrors.NewNotFound(query.Resource.GroupResource(), query.Name)
	case item.Unreadable != "" && (!f.isTable || subresource != ""): // an empty object could be taken for the real one
		message := fmt.Sprintf("%s %q exists, but cannot be read: %s", query.Resource.GroupResource(), query.Name, item.Unreadable)
		return failure(http.StatusInternalServerError, metav1.StatusReasonInternalError, message)
	case subresource == "scale":
		if item.Usual, err = query.Resource.Scale(item.Usual); err != nil {
			return err
		}
		item.Served, layout = item.Usual, tables.OfScale(query.Resource.IsCustom())
	}
	return x.send(http.StatusOK, f.single(item, layout, x.moment.Time))
}

// parseListOptions puts the selectors into the query.
func parseListOptions(request *http.Request, query *browse.Query) (options metav1.ListOptions, err error) {
	values := request.URL.Query()
	if err := metav1.Convert_url_Values_To_v1_ListOptions(&values, &options, nil); err != nil {
		return options, err
	}
	if query.Labels, err = labels.Parse(options.LabelSelector); err != nil {
		return options, err
	}
	query.Fields, err = query.Resource.ParseFields(options.FieldSelector)
	return options, err
}

// bookmark is the content of a continue token.
type bookmark struct {
	Revision string
	After    []byte
	// Left counts the objects after the place. It saves counting them for each page.
	Left int64
}

// heldBytes is how much of a list is gathered before its head is sent.
const heldBytes = 3 << 20

// page is a list after a first pass. That has met every object, since the warnings and the
// continue token go before them. What did not fit in held is read a second time.
type page struct {
	reader *browse.Reader
	form   form
	now    time.Time

	held           *bytes.Buffer
	count          int64
	lastHeld, last string
}

func (x *exchange) list(ctx context.Context, query browse.Query, options metav1.ListOptions, f form) error {
	from, err := x.startOfList(options)
	if err != nil {
		return err
	}
	p := &page{reader: x.moment.Read(query), form: f, now: x.moment.Time}
	select {
	case p.held = <-x.listBuffers:
		p.held.Reset()
		defer func() { x.listBuffers <- p.held }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := p.gather(ctx, string(from.After), options.Limit); err != nil {
		return err
	}
	metadata := metav1.ListMeta{ResourceVersion: strconv.FormatInt(x.moment.Revision, 10)}
	if p.count > 0 && p.count == options.Limit {
		if err := p.addContinue(ctx, &metadata, from); err != nil {
			return err
		}
	}
	x.warn(p.reader.Warnings()...)
	x.begin(http.StatusOK)
	return p.send(ctx, x.reply, metadata)
}

// gather takes a limit of zero for none.
func (p *page) gather(ctx context.Context, after string, limit int64) error {
	compare := p.reader.Resource.Layout.Compare
	var unsorted []*browse.Item
	err := p.reader.List(ctx, after, func(item *browse.Item) (err error) {
		switch {
		case p.form.isTable && compare != nil:
			p.lastHeld, unsorted = item.Place, append(unsorted, item)
		case p.held.Len() < heldBytes:
			p.lastHeld, err = item.Place, p.write(p.held, item)
		default:
			err = p.write(io.Discard, item)
		}
		p.last = item.Place
		if p.count++; p.count == limit && err == nil {
			return browse.Stop
		}
		return err
	})
	slices.SortStableFunc(unsorted, func(a, b *browse.Item) int { return compare(a.Usual, b.Usual) })
	for _, item := range unsorted {
		err = errors.Join(err, p.write(p.held, item))
	}
	return err
}

func (p *page) write(to io.Writer, item *browse.Item) error {
	encoded, err := p.reader.Encode(item, func(item *browse.Item) any { return p.form.element(item, p.reader.Resource, p.now) })
	if err != nil {
		return err
	}
	if p.held.Len() > 0 {
		_, _ = io.WriteString(to, ",") // a failure shows in the next write too
	}
	_, err = to.Write(encoded)
	return err
}

func (p *page) send(ctx context.Context, to io.Writer, metadata metav1.ListMeta) error {
	head, field := p.form.head(p.reader.Resource, metadata)
	encoded, err := json.Marshal(head)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(to, 64<<10) // Flush reports any failed write
	_, _ = fmt.Fprintf(out, "%s,%q:[", bytes.TrimSuffix(encoded, []byte("}")), field)
	_, _ = out.Write(p.held.Bytes())
	if p.lastHeld != p.last {
		err := p.reader.List(ctx, p.lastHeld, func(item *browse.Item) error {
			if item.Place > p.last {
				return browse.Stop
			}
			return p.write(out, item)
		})
		if err != nil {
			return err
		}
	}
	_, _ = out.WriteString("]}\n")
	return out.Flush()
}

// startOfList also moves the request to the revision that it asks for.
func (x *exchange) startOfList(options metav1.ListOptions) (from bookmark, err error) {
	switch {
	case options.Continue != "":
		token, err := base64.RawURLEncoding.DecodeString(options.Continue)
		if err != nil || json.Unmarshal(token, &from) != nil {
			return from, apierrors.NewBadRequest("the continue token is not valid")
		}
	case options.ResourceVersionMatch == metav1.ResourceVersionMatchExact:
		from.Revision = options.ResourceVersion
	default:
		return from, nil
	}
	x.moment, err = x.momentOf(from.Revision)
	return from, err
}

// addContinue gives a full page a token if any object follows. Like the real server, it says
// how many only where there is no selector.
func (p *page) addContinue(ctx context.Context, metadata *metav1.ListMeta, from bookmark) (err error) {
	next := bookmark{Revision: metadata.ResourceVersion, After: []byte(p.last), Left: from.Left - p.count}
	switch {
	case p.reader.HasSelector():
		next.Left, err = p.reader.Count(ctx, p.last, 1)
	case from.Left == 0:
		next.Left, err = p.reader.Count(ctx, p.last, math.MaxInt64)
	}
	if err != nil || next.Left <= 0 {
		return err
	}
	if !p.reader.HasSelector() {
		metadata.RemainingItemCount = &next.Left
	}
	token, err := json.Marshal(next)
	metadata.Continue = base64.RawURLEncoding.EncodeToString(token)
	return err
}
