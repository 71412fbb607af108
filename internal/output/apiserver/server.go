// Package apiserver serves a cluster's history as a read-only Kubernetes API, on loopback.
//
// A request names its moment as the user to impersonate, which every client can send:
// "kubectl --as 14:02", or "--as rev=1200". Answers are always JSON, which clients accept in
// place of protobuf.
package apiserver

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/etcdrescue/etcdrescue/internal/query/browse"
)

// The bounds of a request.
const (
	mostHeaderBytes = 64 << 10
	mostBodyBytes   = 64 << 10
	mostConnections = 256
	// mostLists are worked on at once, and the others wait. Each holds up to heldBytes.
	mostLists = 8

	headerTime  = 10 * time.Second
	requestTime = 5 * time.Minute
	watchTime   = 30 * time.Minute
)

// Server answers until it is closed.
type Server struct {
	URL string

	sources *browse.Sources
	started time.Time
	// usual is the moment of a request that names none.
	usual       *browse.Moment
	token       string
	certificate []byte

	http *http.Server
	// listBuffers has those that no list is using.
	listBuffers chan *bytes.Buffer
	// running is held shared by each request, so that Close can wait for them.
	running sync.RWMutex
}

// Start listens on a free port, with a new certificate and token.
func Start(ctx context.Context, sources *browse.Sources, usual *browse.Moment) (*Server, error) {
	certificate, err := newCertificate()
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{
		URL: "https://" + listener.Addr().String(), sources: sources, started: time.Now(), usual: usual, token: rand.Text(),
		certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}),
		listBuffers: make(chan *bytes.Buffer, mostLists),
	}
	for range mostLists {
		s.listBuffers <- new(bytes.Buffer)
	}
	// On loopback, HTTP/2 saves nothing, and its frames make a long list slower.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	s.http = &http.Server{
		Handler: http.HandlerFunc(s.handle), TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12},
		Protocols: &protocols, MaxHeaderBytes: mostHeaderBytes, ReadHeaderTimeout: headerTime, IdleTimeout: requestTime,
		ErrorLog: log.New(io.Discard, "", 0), // the terminal may belong to k9s
	}
	// This ends only with Close: it tries again after a failed accept.
	go func() { _ = s.http.ServeTLS(netutil.LimitListener(listener, mostConnections), "", "") }()
	return s, nil
}

// Close ends all requests, and returns when none reads the sources any more.
func (s *Server) Close() error {
	err := s.http.Close()
	s.running.Lock()
	return err
}

// newCertificate makes one that signs itself. Its key never leaves the process.
func newCertificate() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true, IsCA: true,
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}, err
}
