package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"cloud.google.com/go/pubsub/v2"
)

const (
	pushOutstanding = 5000
	pushConnections = 64
)

// token stands for a cached OIDC token.
var token = os.Getenv("FORWARDER_TOKEN")

// envelope is the body of a wrapped push, which spells two fields both ways.
type envelope struct {
	Message      pushedMessage `json:"message"`
	Subscription string        `json:"subscription"`
}

type pushedMessage struct {
	Attributes       map[string]string `json:"attributes,omitempty"`
	Data             []byte            `json:"data"`
	ID               string            `json:"messageId"`
	SnakeID          string            `json:"message_id"`
	PublishTime      string            `json:"publishTime"`
	SnakePublishTime string            `json:"publish_time"`
}

func push(ctx context.Context, subscriber *pubsub.Subscriber, url string) error {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: pushConnections}}
	// Waiting here is cheaper than queueing inside the transport.
	connections := make(chan struct{}, pushConnections)
	subscriber.ReceiveSettings.MaxOutstandingMessages = pushOutstanding
	return subscriber.Receive(ctx, func(ctx context.Context, m *pubsub.Message) {
		connections <- struct{}{}
		defer func() { <-connections }()
		published := m.PublishTime.UTC().Format(time.RFC3339Nano)
		body := envelope{pushedMessage{m.Attributes, m.Data, m.ID, m.ID, published, published}, subscriber.String()}
		if err := post(ctx, client, url, body); err != nil {
			log.Printf("push message %s: %v", m.ID, err)
			m.Nack()
			return
		}
		m.Ack()
	})
}

func post(ctx context.Context, client *http.Client, url string, e envelope) error {
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the endpoint replied %s", response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
