<?php

declare(strict_types=1);

namespace Qd\Internal;

use MessagePack;
use Qd\Binary;
use Qd\QdError;
use stdClass;

/**
 * A frame is a 4-byte big-endian length, then one msgpack value.
 *
 * The extension decodes all, but encodes only scalars. It has no way to write a bin, and it would write the
 * header "7" with an integer for its name, and the headers ["0" => "x"] as a list.
 */
final class Codec
{
    public const PREFIX_BYTES = 4;
    /** The arguments that may hold any bytes. All others are text. */
    private const BYTES = ['body', 'bodies', 'result', 'once'];
    private const MAX_DEPTH = 32;

    private MessagePack $msgpack;

    public function __construct()
    {
        $this->msgpack = new MessagePack(false); // Without PHP's own forms, whatever php.ini says.
    }

    /** @param list<mixed> $value */
    public function frame(array $value): string
    {
        $payload = $this->encode($value, 'the request', 0);
        return pack('N', strlen($payload)) . $payload;
    }

    /** @return mixed False if it is not msgpack. */
    public function decode(string $payload): mixed
    {
        $value = Warnings::capture(fn () => $this->msgpack->unpack($payload), $warnings);
        return $warnings === '' ? $value : false;
    }

    /** @param string $name The argument that the value is, or is a part of. */
    private function encode(mixed $value, string $name, int $depth): string
    {
        return match (true) {
            is_string($value) && !Text::isUtf8($value) => in_array($name, self::BYTES, true)
                ? self::bin($value)
                : throw new QdError('bad_request', "$name must be UTF-8; only a body or result may not be"),
            $value === null, is_scalar($value) => $this->msgpack->pack($value),
            $value instanceof Binary => self::bin($value->bytes),
            $value instanceof Secret => $this->msgpack->pack($value->reveal()),
            $depth > self::MAX_DEPTH => throw new QdError('bad_request', "$name is nested too deeply"),
            is_array($value) && array_is_list($value) && $name !== 'headers'
                => $this->encodeList($value, $name, $depth + 1),
            is_array($value), $value instanceof stdClass
                => $this->encodeMap((array) $value, $name, $depth + 1),
            default => throw new QdError(
                'bad_request',
                "$name is of type " . get_debug_type($value) . '; use a string, number or array',
            ),
        };
    }

    /** @param list<mixed> $items */
    private function encodeList(array $items, string $name, int $depth): string
    {
        $encoded = self::head(count($items), 0x90, 0xdc);
        foreach ($items as $item) {
            $encoded .= $this->encode($item, $name, $depth);
        }
        return $encoded;
    }

    /** @param array<mixed> $entries */
    private function encodeMap(array $entries, string $name, int $depth): string
    {
        $encoded = self::head(count($entries), 0x80, 0xde);
        foreach ($entries as $key => $item) {
            $encoded .= $this->encode((string) $key, "a name in $name", $depth);
            $encoded .= $this->encode($item, $name === 'headers' ? "the header \"$key\"" : "$key", $depth);
        }
        return $encoded;
    }

    /** The start of a list or a map. `$type16` is its type with a 16-bit count, and the next has 32 bits. */
    private static function head(int $count, int $fixType, int $type16): string
    {
        return match (true) {
            $count < 16 => chr($fixType | $count),
            $count < 1 << 16 => pack('Cn', $type16, $count),
            default => pack('CN', $type16 + 1, $count),
        };
    }

    private static function bin(string $bytes): string
    {
        $length = strlen($bytes);
        return match (true) {
            $length < 1 << 8 => pack('CC', 0xc4, $length),
            $length < 1 << 16 => pack('Cn', 0xc5, $length),
            default => pack('CN', 0xc6, $length),
        } . $bytes;
    }
}
