<?php

declare(strict_types=1);

namespace Qd\Internal;

/**
 * Tells a parent whether it has forked since this object was made, for which PHP has no hook.
 *
 * A child inherits one end of a socket pair. While it lives, that end stays open. When it exits, PHP flushes
 * its copy of a filter that holds a byte back. So only a process that had no child reads one mark and an end.
 */
final class ForkWitness
{
    private const MARK = '!';

    /** @var array{resource, resource}|false */
    private array|false $pair;

    public function __construct()
    {
        $this->pair = Warnings::capture(fn () => stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0));
        if ($this->pair) {
            stream_filter_append($this->pair[0], 'convert.base64-encode', STREAM_FILTER_WRITE);
            fwrite($this->pair[0], self::MARK);
            stream_set_blocking($this->pair[1], false);
        }
    }

    /** It can be asked once. */
    public function mayHaveForked(): bool
    {
        if (!$this->pair) {
            return true;
        }
        fclose($this->pair[0]);
        return stream_get_contents($this->pair[1]) !== base64_encode(self::MARK) || !feof($this->pair[1]);
    }

    /** The writing end goes first, or its flush would fail with a warning. */
    public function __destruct()
    {
        if ($this->pair && is_resource($this->pair[0])) {
            Warnings::capture(fn () => fclose($this->pair[0]));
        }
    }
}
