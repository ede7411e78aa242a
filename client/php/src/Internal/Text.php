<?php

declare(strict_types=1);

namespace Qd\Internal;

/** The protocol's text is UTF-8, which a PHP string need not be. */
final class Text
{
    public static function isUtf8(string $bytes): bool
    {
        return preg_match('//u', $bytes) === 1;
    }

    /** About the first `$maxBytes`, with U+FFFD for whatever is not UTF-8. */
    public static function excerpt(string $bytes, int $maxBytes): string
    {
        return json_decode(json_encode(substr($bytes, 0, $maxBytes), JSON_INVALID_UTF8_SUBSTITUTE));
    }
}
