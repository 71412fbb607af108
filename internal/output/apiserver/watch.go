package apiserver

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/etcdrescue/etcdrescue/internal/kube/kinds"
	"github.com/etcdrescue/etcdrescue/internal/query/browse"
)

type watchEvent struct {
	Type   watch.EventType `json:"type"`
	Object any             `json:"object"`
}

// keepsACache recognizes client-go's reflector, which asks for bookmarks and for five to ten
// minutes. Its program, such as k9s, shows only the last state. The later changes would take
// it from the chosen moment to the end at once.
func keepsACache(options metav1.ListOptions) bool {
	const shortest = 5 * 60
	return options.AllowWatchBookmarks && ptr.Deref(options.TimeoutSeconds, 0) >= shortest
}

// watch sends the changes after the moment without a pause. It then ends, unless the client
// has named a time to wait.
func (x *exchange) watch(query browse.Query, options metav1.ListOptions, f form) (err error) {
	startsAnywhere := options.ResourceVersion == "" || options.ResourceVersion == "0"
	sendsState := ptr.Deref(options.SendInitialEvents, startsAnywhere)
	if !startsAnywhere && !sendsState {
		if x.moment, err = x.momentOf(options.ResourceVersion); err != nil {
			return err
		}
	}
	ctx, cancel := x.limit(x.request.Context(), watchTime)
	defer cancel()
	wait := time.NewTimer(time.Duration(min(ptr.Deref(options.TimeoutSeconds, 0), int64(watchTime/time.Second))) * time.Second)
	defer wait.Stop()

	w := playback{
		moment: x.moment, form: f, sendsState: sendsState, sendsChanges: !keepsACache(options),
		marksEndOfState: ptr.Deref(options.SendInitialEvents, false) && options.AllowWatchBookmarks,
	}
	// Warnings go before the events, so a first pass collects them. Its error comes again in the second.
	trial := x.moment.Read(query)
	_ = w.write(ctx, trial, io.Discard)
	x.warn(trial.Warnings()...)
	x.begin(http.StatusOK)
	if err := w.write(ctx, x.moment.Read(query), x.reply); err != nil {
		return json.NewEncoder(x.reply).Encode(watchEvent{watch.Error, statusOf(err)})
	}
	if err := http.NewResponseController(x.reply).Flush(); err != nil {
		return err
	}
	select {
	case <-wait.C:
	case <-ctx.Done():
	}
	return nil
}

// playback is what a watch sends: the objects of the moment, a bookmark, and the later changes.
type playback struct {
	moment                                    *browse.Moment
	form                                      form
	sendsState, marksEndOfState, sendsChanges bool
}

func (p playback) write(ctx context.Context, reader *browse.Reader, to io.Writer) error {
	send := func(e browse.Event) error {
		encoded, err := reader.Encode(e.Item, func(item *browse.Item) any {
			return watchEvent{e.Type, p.form.single(item, reader.Resource.Layout, e.Time)}
		})
		if err == nil {
			_, err = to.Write(append(encoded, '\n'))
		}
		return err
	}
	var err error
	if p.sendsState {
		err = reader.List(ctx, "", func(item *browse.Item) error {
			return send(browse.Event{Type: watch.Added, Item: item, Time: p.moment.Time})
		})
	}
	if err == nil && p.marksEndOfState {
		err = send(browse.Event{Type: watch.Bookmark, Item: p.endOfState(reader.Resource), Time: p.moment.Time})
	}
	if err == nil && p.sendsChanges {
		err = reader.Play(ctx, send)
	}
	return err
}

// endOfState is the bookmark that ends a streaming list.
func (p playback) endOfState(r *kinds.Resource) *browse.Item {
	mark := &metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: r.GroupVersion().String(), Kind: r.Kind},
		ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: strconv.FormatInt(p.moment.Revision, 10), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		},
	}
	return &browse.Item{Object: kinds.Object{Served: mark, Usual: mark}}
}
