package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// securedCase is one file of the command line that tests/test_secured_clients.py describes.
type securedCase struct {
	Address, Topic, Authority, Chain, Key, Mechanism, User, Password string
	ByToken                                                          bool `json:"by_token"`
	PauseMs                                                          int  `json:"pause_ms"`
}

func secured(files []string) {
	for _, file := range files {
		data, err := os.ReadFile(file)
		check(err)
		var each securedCase
		check(json.Unmarshal(data, &each))
		each.roundTrip()
	}
}

func (c securedCase) roundTrip() {
	options := []kgo.Opt{kgo.SeedBrokers(c.Address), kgo.DefaultProduceTopic(c.Topic)}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	if c.Authority != "" {
		authority, err := os.ReadFile(c.Authority)
		check(err)
		config.RootCAs.AppendCertsFromPEM(authority)
		options = append(options, kgo.DialTLSConfig(config))
	}
	salted := scram.Auth{User: c.User, Pass: c.Password, IsToken: c.ByToken}
	switch c.Mechanism {
	case "PLAIN":
		options = append(options, kgo.SASL(plain.Auth{User: c.User, Pass: c.Password}.AsMechanism()))
	case "SCRAM-SHA-256":
		options = append(options, kgo.SASL(salted.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		options = append(options, kgo.SASL(salted.AsSha512Mechanism()))
	case "OAUTHBEARER":
		options = append(options, kgo.SASL(oauth.Auth{Token: c.Password}.AsMechanism()))
	default:
		own, err := tls.LoadX509KeyPair(c.Chain, c.Key)
		check(err)
		config.Certificates = []tls.Certificate{own}
	}
	client, err := kgo.NewClient(options...)
	check(err)
	defer client.Close()
	check(client.ProduceSync(context.Background(), kgo.StringRecord("first")).FirstErr())
	time.Sleep(time.Duration(c.PauseMs) * time.Millisecond)
	check(client.ProduceSync(context.Background(), kgo.StringRecord("second")).FirstErr())
	client.AddConsumeTopics(c.Topic)
	for read := 0; read < 2; {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			fmt.Println(string(record.Value))
			read++
		})
	}
}
