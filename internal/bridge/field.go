package bridge

import (
	"fmt"
	"time"

	"github.com/fxamacker/cbor/v2"
	amqp "github.com/rabbitmq/amqp091-go"
)

// AMQP strings need not be UTF-8, so all are stored as CBOR byte strings. The decoder's limits
// exceed those of an AMQP client. Constant options cannot fail.
var (
	encoding, _ = cbor.EncOptions{
		String: cbor.StringToByteString, Sort: cbor.SortBytewiseLexical, NilContainers: cbor.NilContainerAsEmpty,
		NaNConvert: cbor.NaNConvertNone, InfConvert: cbor.InfConvertNone,
	}.EncMode()
	decoding, _ = cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed, MaxNestedLevels: 256}.DecMode()
)

// field is one header value. CBOR preserves neither integer widths nor AMQP's types, and
// amqp091-go does not export its codec, so each is stored as [type letter, value].
type field struct{ value any }

type pair[A, B any] struct {
	_      struct{} `cbor:",toarray"`
	First  A
	Second B
}

// MarshalCBOR accepts every type that amqp091-go decodes.
func (f field) MarshalCBOR() ([]byte, error) {
	out := pair[string, any]{Second: f.value}
	switch v := f.value.(type) {
	case nil:
		out.First = "V"
	case bool:
		out.First = "t"
	case int8:
		out.First = "b"
	case uint8:
		out.First = "B"
	case int16:
		out.First = "s"
	case uint16:
		out.First = "u"
	case int32:
		out.First = "I"
	case uint32:
		out.First = "i"
	case int64:
		out.First = "l"
	case float32:
		out.First = "f"
	case float64:
		out.First = "d"
	case string:
		out.First = "S"
	case []byte:
		out.First = "x"
	case amqp.Decimal:
		out.First, out.Second = "D", pair[uint8, int32]{First: v.Scale, Second: v.Value}
	case time.Time:
		out.First, out.Second = "T", v.Unix()
	case amqp.Table:
		out.First, out.Second = "F", toFields(v)
	case []any:
		out.First, out.Second = "A", mapSlice(v, func(value any) field { return field{value} })
	default:
		return nil, fmt.Errorf("%T is not an AMQP type", v)
	}
	return encoding.Marshal(out)
}

// UnmarshalCBOR reads what MarshalCBOR wrote.
func (f *field) UnmarshalCBOR(data []byte) error {
	var in pair[string, cbor.RawMessage]
	err := decoding.Unmarshal(data, &in)
	if err != nil {
		return err
	}
	decode, ok := decoders[in.First]
	if !ok {
		return fmt.Errorf("unknown header type %.8q", in.First)
	}
	f.value, err = decode(in.Second)
	return err
}

var decoders = map[string]func([]byte) (any, error){
	"V": newConvertingDecoder(func(any) any { return nil }),
	"t": newDecoder[bool](), "S": newDecoder[string](), "x": newDecoder[[]byte](),
	"b": newDecoder[int8](), "s": newDecoder[int16](), "I": newDecoder[int32](), "l": newDecoder[int64](),
	"B": newDecoder[uint8](), "u": newDecoder[uint16](), "i": newDecoder[uint32](),
	"f": newDecoder[float32](), "d": newDecoder[float64](),
	"D": newConvertingDecoder(func(d pair[uint8, int32]) any { return amqp.Decimal{Scale: d.First, Value: d.Second} }),
	"T": newConvertingDecoder(func(seconds int64) any { return time.Unix(seconds, 0) }),
	"F": newConvertingDecoder(func(fields map[string]field) any { return toTable(fields) }),
	"A": newConvertingDecoder(func(fields []field) any { return mapSlice(fields, func(f field) any { return f.value }) }),
}

func newDecoder[T any]() func([]byte) (any, error) {
	return newConvertingDecoder(func(v T) any { return v })
}

// newConvertingDecoder returns a function that decodes a T and converts it with toValue.
func newConvertingDecoder[T any](toValue func(T) any) func([]byte) (any, error) {
	return func(data []byte) (any, error) {
		var v T
		err := decoding.Unmarshal(data, &v)
		return toValue(v), err
	}
}

func mapSlice[A, B any](in []A, f func(A) B) []B {
	out := make([]B, len(in))
	for i := range in {
		out[i] = f(in[i])
	}
	return out
}

func toFields(t amqp.Table) map[string]field {
	fields := make(map[string]field, len(t))
	for name, value := range t {
		fields[name] = field{value}
	}
	return fields
}

func toTable(fields map[string]field) amqp.Table {
	t := make(amqp.Table, len(fields))
	for name, f := range fields {
		t[name] = f.value
	}
	return t
}
