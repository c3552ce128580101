// Package retry calls a rate-limited API politely.
package retry

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

// Client is safe for concurrent use, and its zero value is ready.
type Client struct {
	// HTTP defaults to http.DefaultClient.
	HTTP *http.Client
	// Attempts defaults to 8.
	Attempts int

	notBefore atomic.Int64
}

// Do retries on 429 and 503, and returns the last response.
func (c *Client) Do(request *http.Request) (*http.Response, error) {
	client, attempts := c.HTTP, c.Attempts
	if client == nil {
		client = http.DefaultClient
	}
	if attempts == 0 {
		attempts = 8
	}
	request, err := repeatable(request)
	if err != nil {
		return nil, err
	}
	pause, wait := time.Until(time.UnixMilli(c.notBefore.Load())).Seconds(), 0.5
	for attempt := 1; ; attempt++ {
		if err := sleep(request.Context(), pause); err != nil {
			return nil, err
		}
		response, err := client.Do(request)
		if err != nil {
			return nil, err
		}
		if (response.StatusCode != 429 && response.StatusCode != 503) || attempt >= attempts {
			c.notBefore.Store(time.Now().UnixMilli() + int64(1000*pauseAfter(response)))
			return response, nil
		}
		response.Body.Close()
		retryAfter, _ := number(response, "Retry-After")
		wait = math.Max(retryAfter, math.Min(2*wait, 60))
		jitter, err := rand.Int(rand.Reader, big.NewInt(250))
		if err == nil && request.GetBody != nil {
			request.Body, err = request.GetBody()
		}
		if err != nil {
			return nil, err
		}
		pause = wait * (1 + float64(jitter.Int64())/1000)
	}
}

// ErrorCode is what to branch on, or "". The message is for people, and may change.
func ErrorCode(body []byte) string {
	var flat struct{ Error string }
	if json.Unmarshal(body, &flat) == nil && flat.Error != "" {
		return flat.Error
	}
	var other struct {
		Error struct{ Code string }
		Code  string
	}
	if json.Unmarshal(body, &other) == nil && other.Error.Code != "" {
		return other.Error.Code
	}
	return other.Code
}

// repeatable copies the request, and gives a write its Idempotency-Key.
func repeatable(request *http.Request) (*http.Request, error) {
	if request.Body != nil && request.Body != http.NoBody && request.GetBody == nil {
		return nil, errors.New("retry: the request needs GetBody to be sent again")
	}
	request = request.Clone(request.Context())
	isRead := request.Method == "GET" || request.Method == "HEAD" || request.Method == "OPTIONS"
	if !isRead && request.Header.Get("Idempotency-Key") == "" {
		key := make([]byte, 16)
		if _, err := rand.Read(key); err != nil {
			return nil, err
		}
		request.Header.Set("Idempotency-Key", hex.EncodeToString(key))
	}
	return request, nil
}

// pauseAfter spreads what is left over the time until the reset, below a tenth of the limit.
func pauseAfter(response *http.Response) float64 {
	limit, hasLimit := number(response, "X-RateLimit-Limit")
	remaining, hasRemaining := number(response, "X-RateLimit-Remaining")
	reset, hasReset := number(response, "X-RateLimit-Reset")
	if !hasLimit || !hasRemaining || !hasReset || 10*remaining >= limit {
		return 0
	}
	return math.Min(time.Until(time.Unix(int64(reset), 0)).Seconds()/(remaining+1), 60)
}

func number(response *http.Response, header string) (float64, bool) {
	value, err := strconv.ParseUint(response.Header.Get(header), 10, 53)
	return float64(value), err == nil
}

func sleep(ctx context.Context, seconds float64) error {
	if seconds <= 0 {
		return nil
	}
	timer := time.NewTimer(time.Duration(seconds * float64(time.Second)))
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
