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

    /** @var ?resource Declared first and opened last, so that PHP closes it while it has a reader. */
    private $writer;
    /** @var ?resource */
    private $reader;

    public function __construct()
    {
        if ($pair = Warnings::capture(fn () => stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0))) {
            [$this->reader, $this->writer] = $pair;
            stream_set_blocking($this->reader, false);
            stream_filter_append($this->writer, 'convert.base64-encode', STREAM_FILTER_WRITE);
            fwrite($this->writer, self::MARK);
        }
    }

    /** It can be asked once. */
    public function mayHaveForked(): bool
    {
        if (!$this->writer) {
            return true;
        }
        fclose($this->writer);
        return stream_get_contents($this->reader) !== base64_encode(self::MARK) || !feof($this->reader);
    }
}
