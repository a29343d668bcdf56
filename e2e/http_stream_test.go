//go:build linux

package e2e

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"
)

func TestAnEventStreamArrivesAtOnceAndStaysOpen(t *testing.T) {
	u := newUser(t)
	received := make(chan bool, 4)
	u.webSecret("h2", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/received" {
			received <- true
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-received: // which it can only say if the event was not held back
			time.Sleep(125 * time.Second)
			fmt.Fprint(w, "data: second\n\n")
		case <-r.Context().Done():
		}
	})
	b := u.background("cordon", "run", "--", "sh", "-ec", `for v in --http1.1 --http2; do curl -sSN -m 240 $v `+bearer+` $URL/events | { read -r line; curl -s $URL/received; echo $line; cat; } >/tmp/out$v & done
		wait; cat /tmp/out* | grep .`)
	t.Parallel() // only now, so that the streams wait while the other tests run
	if b.status() != 0 || !strings.Contains(b.said(), "data: first\ndata: second\ndata: first\ndata: second") {
		t.Error(b.said())
	}
}

func init() {
	programs["ws-talk"] = func([]string) {
		config, err := websocket.NewConfig(strings.Replace(os.Getenv("URL"), "http", "ws", 1)+"/socket", "https://api.test")
		netCheck(err)
		config.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
		conn, err := websocket.DialConfig(config)
		netCheck(err)
		for _, text := range []string{"ends in s", strings.Repeat("long ", 20000)} {
			var answer string
			netCheck(websocket.Message.Send(conn, text))
			netCheck(websocket.Message.Receive(conn, &answer))
			fmt.Println(answer == "Bearer "+os.Getenv("KEY")+" "+text)
		}
	}
	// duplex-talk sends each message only once the last has been answered, as gRPC streams do.
	programs["duplex-talk"] = func([]string) {
		body, send := io.Pipe()
		request, _ := http.NewRequest(http.MethodPost, os.Getenv("URL"), body)
		request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
		request.Header.Set("Te", "trailers")
		request.Trailer = http.Header{"Sent": nil}
		go func() { _, _ = io.WriteString(send, "begin\n") }()
		response, err := http.DefaultClient.Do(request)
		netCheck(err)
		defer response.Body.Close()
		for _, next := range []string{"ends in s\n", ""} {
			head := make([]byte, 5)
			_, err = io.ReadFull(response.Body, head)
			netCheck(err)
			message := make([]byte, binary.BigEndian.Uint32(head[1:]))
			_, err = io.ReadFull(response.Body, message)
			netCheck(err)
			fmt.Println(strings.ReplaceAll(string(message), os.Getenv("KEY"), "KEY"))
			_, _ = io.WriteString(send, next)
		}
		request.Trailer.Set("Sent", "two")
		_ = send.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		fmt.Println(response.Proto, strings.ReplaceAll(fmt.Sprint(response.Trailer), os.Getenv("KEY"), "KEY"))
	}
}

func TestWebSocketsAreRelayed(t *testing.T) {
	u := newUser(t)
	m := u.webSecret("h2", websocket.Handler(func(conn *websocket.Conn) {
		for text := ""; websocket.Message.Receive(conn, &text) == nil; {
			_ = websocket.Message.Send(conn, conn.Request().Header.Get("Authorization")+" "+text)
		}
	}).ServeHTTP)
	u.run("ws-talk").prints("true\ntrue")
	u.webContract(m, `{host: api.test, port: PORT, methods: [GET], paths: [/socket]}`, webKey)
	u.run("ws-talk").fails().says("websocket")
	u.webContract(m, `{host: api.test, port: PORT, methods: [GET], paths: [/socket], websocket: true}`, webKey)
	u.run("ws-talk").prints("true\ntrue")
	u.webSaw(m, "GET /socket Bearer "+madeUp, "GET /socket Bearer "+madeUp)
}

func TestStreamsBothWaysWithTrailers(t *testing.T) {
	for _, protocol := range []string{"h2", "h1"} { // the client speaks HTTP/2 to either
		u := newUser(t)
		m := u.webSecret(protocol, func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			w.Header().Set("Content-Type", "application/grpc")
			for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
				message := r.Header.Get("Authorization") + " " + lines.Text()
				_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...))
			}
			w.Header().Set(http.TrailerPrefix+"Status", r.Trailer.Get("Sent")+" "+r.Header.Get("Te")+" "+madeUp)
		})
		u.run("duplex-talk").prints("Bearer KEY begin\nBearer KEY ends in s\nHTTP/2.0 map[Status:[two trailers KEY]]")
		u.webSaw(m, "POST / Bearer "+madeUp)
	}
}

func TestACutAnswerDoesNotLookWhole(t *testing.T) {
	u := newUser(t)
	u.webSecret("h1", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "part")
		_ = http.NewResponseController(w).Flush()
		if r.URL.Path == "/cut" {
			panic(http.ErrAbortHandler)
		}
	})
	u.run(`for v in --http1.1 --http2; do curl -s $v $URL/whole; not curl -s $v -o /dev/null $URL/cut; done`).prints("partpart")
}
