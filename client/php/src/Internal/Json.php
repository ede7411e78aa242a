<?php

declare(strict_types=1);

namespace Qd\Internal;

/** JSON that keeps its meaning between languages: 1.0 stays a float, and a long integer keeps its digits. */
final class Json
{
    public static function encode(mixed $value): string
    {
        $flags = JSON_THROW_ON_ERROR | JSON_PRESERVE_ZERO_FRACTION | JSON_UNESCAPED_SLASHES;
        return json_encode($value, $flags);
    }

    public static function decode(string $text, bool $associative = true): mixed
    {
        return json_decode($text, $associative, flags: JSON_THROW_ON_ERROR | JSON_BIGINT_AS_STRING);
    }
}
