<?php

declare(strict_types=1);

namespace Qd\Internal;

use InvalidArgumentException;

/** Reads what the other clients read, since all take QD_URL. No error quotes it: it may hold a token. */
final class Url
{
    private const FORMS = 'qd://host:port, qd://a:port,b:port, qds://host:port?ca=FILE or qd+unix:///path';

    /** @var non-empty-list<Address> */
    public readonly array $addresses;
    /** @var ?array{ca?: string, cert?: string, key?: string} Null without TLS. */
    public readonly ?array $tlsFiles;
    public readonly Secret $token;

    public function __construct(Secret $url)
    {
        preg_match('~^(?:([\w+]+)://)?([^?]*)(?:\?(.*))?$~sD', $url->reveal(), $parts);
        [$scheme, $place] = [strtolower($parts[1] ?: 'qd'), $parts[2]];
        if (!in_array($scheme, ['qd', 'qds', 'qd+unix'], true)) {
            throw self::bad('its scheme is unknown');
        }
        if ($place === '') {
            throw self::bad('it has no address');
        }
        $files = self::parseFiles(new Secret($parts[3] ?? ''));
        if ($files && $scheme !== 'qds') {
            throw self::bad('ca, cert and key need qds://');
        }
        $this->tlsFiles = $scheme === 'qds' ? $files : null;
        if ($scheme === 'qd+unix') {
            [$this->addresses, $this->token] = [[new Address(self::path($place))], new Secret('')];
            return;
        }
        preg_match('~^(?:(?:[^:]*:)?(.*)@)?(.*?)/*$~sD', $place, $parts);
        $this->token = new Secret(rawurldecode($parts[1]));
        $this->addresses = array_map(Address::parse(...), explode(',', $parts[2]));
        if (in_array(null, $this->addresses, true)) {
            throw self::bad('an address is host:port or [IPv6]:port, with a port from 1 to 65535');
        }
    }

    /** @return array{ca?: string, cert?: string, key?: string} */
    private static function parseFiles(Secret $query): array
    {
        $files = [];
        foreach (array_filter(explode('&', $query->reveal())) as $parameter) {
            if (!preg_match('~^(ca|cert|key)=(.+)$~sD', $parameter, $parts)) {
                throw self::bad('its only parameters are ca, cert and key, and each names a file');
            }
            $files[$parts[1]] = self::path($parts[2]);
        }
        if (isset($files['key']) && !isset($files['cert'])) {
            throw self::bad('key needs cert');
        }
        return $files;
    }

    /** No shell expands a `~` inside a URL. */
    private static function path(string $escaped): string
    {
        $path = rawurldecode($escaped);
        return str_starts_with($path, '~/') ? (getenv('HOME') ?: '~') . substr($path, 1) : $path;
    }

    private static function bad(string $problem): InvalidArgumentException
    {
        return new InvalidArgumentException("bad qd URL: $problem; write " . self::FORMS);
    }
}
