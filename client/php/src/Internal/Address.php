<?php

declare(strict_types=1);

namespace Qd\Internal;

/** Where one daemon listens. */
final class Address
{
    public const DEFAULT_HOST = '127.0.0.1';
    private const DEFAULT_PORT = 7733;

    /** @param ?string $host Null for a Unix socket, whose name is its path. */
    public function __construct(public readonly string $name, public readonly ?string $host = null)
    {
    }

    /** @param string $text `host`, `host:port` or `[IPv6]:port` */
    public static function parse(string $text): ?self
    {
        $form = '~^(?:\[([\w:.%-]+)\]|([^\s:@/[\]]+))?(?::(\d+))?$~D';
        if (!preg_match($form, trim($text), $parts, PREG_UNMATCHED_AS_NULL) || $parts[0] === '') {
            return null;
        }
        [, $ipv6, $hostname, $digits] = $parts;
        $host = $ipv6 ?? strtolower($hostname ?? self::DEFAULT_HOST);
        $port = (int) ($digits ?? self::DEFAULT_PORT);
        if ($port < 1 || $port > 65535 || ($ipv6 !== null && !self::isIpv6($ipv6))) {
            return null;
        }
        return new self($ipv6 === null ? "$host:$port" : "[$host]:$port", $host);
    }

    private static function isIpv6(string $text): bool
    {
        return str_contains($text, ':') && inet_pton(explode('%', $text)[0]) !== false;
    }
}
