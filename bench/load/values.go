package main

import (
	"bytes"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// The codecs' numbers in a batch's attributes.
var codecs = map[string]int16{"none": 0, "lz4": 3, "zstd": 4}

// value returns random bytes, or for a compressed stream events in JSON, which shrink as real ones do.
func value(source *rand.ChaCha8, size int) []byte {
	if *compression == "none" {
		noise := make([]byte, size)
		source.Read(noise)
		return noise
	}
	random := rand.New(source)
	actions := []string{"view", "click", "search", "add-to-cart", "purchase"}
	var text []byte
	for len(text) < size {
		text = fmt.Appendf(text, `{"user":%d,"action":%q,"page":"/products/%d","session":"%08x","millis":%d}`,
			random.IntN(100_000), actions[random.IntN(len(actions))], random.IntN(1000), random.Uint32(), random.IntN(500))
	}
	return text[:size]
}

// compress uses the level and the block size of Kafka's Java producer.
func compress(records []byte) []byte {
	switch *compression {
	case "none":
		return records
	case "lz4":
		var packed bytes.Buffer
		writer := lz4.NewWriter(&packed)
		check(writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)))
		_, err := writer.Write(records)
		check(err)
		check(writer.Close())
		return packed.Bytes()
	case "zstd":
		encoder, err := zstd.NewWriter(nil, zstd.WithEncoderCRC(false))
		check(err)
		return encoder.EncodeAll(records, nil)
	}
	log.Fatalf("no codec is called %q; choose none, lz4 or zstd", *compression)
	return nil
}
