package transport

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
	"testing/synctest"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// runScriptedPeer plays the broker. For each step it reads the given number of frames,
// and then sends one method frame, whose payload starts with its class and method IDs.
func runScriptedPeer(peer net.Conn) error {
	if _, err := io.CopyN(io.Discard, peer, int64(len("AMQP0091"))); err != nil {
		return err
	}
	for _, step := range []struct {
		readCount int
		channel   byte
		payload   string
	}{
		{0, 0, "\x00\x0a\x00\x0a\x00\x09\x00\x00\x00\x00\x00\x00\x00\x05PLAIN\x00\x00\x00\x05en_US"}, // connection.start
		{1, 0, "\x00\x0a\x00\x1e\x00\x08\x00\x02\x00\x00\x00\x00"},                                   // connection.tune
		{2, 0, "\x00\x0a\x00\x29\x00"},                                                               // connection.open-ok
		{1, 1, "\x00\x14\x00\x0b\x00\x00\x00\x00"},                                                   // channel.open-ok
		{1, 1, "\x00\x55\x00\x0b"},                                                                   // confirm.select-ok
		{9, 1, "\x00\x3c\x00\x78\x00\x00\x00\x00\x00\x00\x00\x02\x00"},                               // after three publishes: basic.nack of tag 2
		{0, 1, "\x00\x3c\x00\x50\x00\x00\x00\x00\x00\x00\x00\x03\x01"},                               // basic.ack of tag 3, multiple
	} {
		for range step.readCount {
			var header [7]byte
			if _, err := io.ReadFull(peer, header[:]); err != nil {
				return err
			}
			if _, err := io.CopyN(io.Discard, peer, int64(binary.BigEndian.Uint32(header[3:]))+1); err != nil {
				return err
			}
		}
		header := binary.BigEndian.AppendUint32([]byte{1, 0, step.channel}, uint32(len(step.payload)))
		if _, err := peer.Write(append(header, step.payload+"\xce"...)); err != nil {
			return err
		}
	}
	return nil
}

func TestNackThatOvertakesAMultipleAckStaysANack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		socket, peer := net.Pipe()
		defer peer.Close()
		go func() { assert.NoError(t, runScriptedPeer(peer)) }()
		connection, err := amqp.Open(socket, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{}}})
		require.NoError(t, err)
		ch, err := (&conn{Connection: connection, socket: socket}).Channel()
		require.NoError(t, err)
		require.NoError(t, ch.Confirm(false))
		confirms := ch.NotifyPublish(make(chan amqp.Confirmation, 3))
		for range 3 {
			require.NoError(t, ch.Publish("", "q", false, false, amqp.Publishing{Body: []byte("a")}))
		}
		expected := []amqp.Confirmation{{DeliveryTag: 1, Ack: true}, {DeliveryTag: 2}, {DeliveryTag: 3, Ack: true}}
		assert.Equal(t, expected, []amqp.Confirmation{<-confirms, <-confirms, <-confirms})
	})
}
