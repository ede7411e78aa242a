<?php

declare(strict_types=1);

namespace Qd\Internal;

use Qd\QdError;

/** One connection: it says hello, carries one call at a time, and fails when its peer falls silent. */
final class Link
{
    private const VERSION = 1;
    private const TICK_MS = 100;
    private const CALL_TAG = 1;
    private const OWN_TAG = 0; // For the pings and aborts that go beside a call. Their replies say nothing.
    private const WRITE_BYTES = 1 << 18;
    private const MAX_HELLO_BYTES = 65_536;
    private const SLOWEST_UPLOAD_BYTES_PER_MS = 8;

    /** @var ?array{log_id?: string, limits?: array{frame: int, messages: int}} The reply to `hello`. */
    public ?array $greeting = null;
    private readonly Socket $socket;
    private readonly Codec $codec;
    private ?ForkWitness $witness = null;
    private string $outgoing = '';
    private int $written = 0;
    private string $incoming = '';
    private float $usedAt;

    public function __construct(
        public readonly Address $address,
        private readonly Settings $settings,
        float $deadline,
    ) {
        $deadline = min($deadline, Clock::nowMs() + $settings->silenceMs);
        $this->codec = new Codec();
        $this->socket = new Socket($address, $settings->url->tlsFiles, $deadline);
        $hello = ['version' => self::VERSION, 'token' => $settings->token(), 'name' => $settings->name];
        $this->greeting = $this->ask('hello', $hello, $deadline);
    }

    /** Call it when the link is put aside, and `resume` before it is used again. */
    public function rest(): void
    {
        $this->usedAt = Clock::nowMs();
        if ($this->settings->url->tlsFiles !== null && function_exists('pcntl_fork')) {
            $this->witness = new ForkWitness();
        }
    }

    /** Fail now if it has gone stale, while that leaves no call in doubt. */
    public function resume(float $deadline): void
    {
        // PHP ends a TLS session when any process that shares it exits, perhaps in the middle of our call.
        if ($this->witness?->mayHaveForked()) {
            throw new LinkFailure('a child process shares the connection');
        }
        $this->receive();
        // A firewall forgets an idle connection without a word.
        if (Clock::nowMs() - $this->usedAt > $this->settings->silenceMs) {
            $this->ask('ping', [], min($deadline, Clock::nowMs() + $this->settings->silenceMs));
        }
    }

    /** A call that was left waiting ends with it. */
    public function close(): void
    {
        $this->socket->close();
    }

    /**
     * Queue the request for `await` to send.
     *
     * @param array<string, mixed> $args
     * @return int Its size in bytes.
     */
    public function prepare(string $op, array $args): int
    {
        $frame = $this->codec->frame([self::CALL_TAG, $op, (object) $args]);
        $bytes = strlen($frame) - Codec::PREFIX_BYTES;
        $limit = $this->greeting['limits']['frame'] ?? INF;
        if ($bytes > $limit) {
            throw new QdError('too_large', "the request is $bytes bytes and the limit is $limit; send less");
        }
        $this->outgoing .= $frame;
        return $bytes;
    }

    /** @return array<string, mixed>|QdError The daemon's answer to the prepared request. */
    public function await(Call $call, int $requestBytes): array|QdError
    {
        $uploadEnds = Clock::nowMs() + $requestBytes / self::SLOWEST_UPLOAD_BYTES_PER_MS;
        $limitMs = $this->settings->silenceMs;
        $silentMs = 0;
        $pinged = $probed = $aborted = false;
        while (true) {
            $began = Clock::nowMs();
            $sent = $this->send();
            $this->socket->wait(min(self::TICK_MS, $limitMs / 10), $this->outgoing !== '');
            $heard = $this->receive($answer);
            if ($answer !== null) {
                return $answer;
            }
            // Time for which this process stood still is not held against the peer.
            $silentMs += min(Clock::nowMs() - $began, 2 * self::TICK_MS);
            $moving = ($sent && $this->outgoing !== '') || ($heard && $this->incoming !== '');
            if (!$moving && !$probed && $silentMs > $limitMs / 2 && Clock::nowMs() < $uploadEnds) {
                // Buffers hide how an upload is getting on, and a ping queues behind it.
                $probed = true;
                $probedAt = Clock::nowMs();
                $moving = $this->answersElsewhere($call->deadline);
                $silentMs += Clock::nowMs() - $probedAt;
            }
            if ($moving) {
                $call->excuse($silentMs);
            }
            if ($moving || $heard) {
                $silentMs = 0;
                $probed = false;
                $pinged = $pinged && !$heard;
            }
            if ($silentMs > $limitMs || $call->isOverdue()) {
                throw new LinkFailure($silentMs > $limitMs ? 'it fell silent' : 'the reply is late');
            }
            if (!$pinged && $silentMs > $limitMs / 3) {
                $this->outgoing .= $this->codec->frame([self::OWN_TAG, 'ping', []]);
                $pinged = true;
            }
            if (!$aborted && $call->isInterrupted()) {
                // The reply is still read, so that a message that was already on its way is not lost.
                $this->outgoing .= $this->codec->frame([self::OWN_TAG, 'abort', ['tag' => self::CALL_TAG]]);
                $aborted = true;
            }
        }
    }

    /**
     * A short request of the link's own, whose refusal ends it.
     *
     * @param array<string, mixed> $args
     * @return array<string, mixed>
     */
    private function ask(string $op, array $args, float $deadline): array
    {
        $this->prepare($op, $args);
        do {
            $this->send();
            $this->socket->wait($deadline - Clock::nowMs(), $this->outgoing !== '');
            $this->receive($answer);
        } while ($answer === null && Clock::nowMs() < $deadline);
        if ($answer instanceof QdError) {
            throw LinkFailure::refused($answer);
        }
        return $answer ?? throw new LinkFailure("no answer to $op");
    }

    private function answersElsewhere(float $deadline): bool
    {
        try {
            new self($this->address, $this->settings, $deadline);
            return true;
        } catch (LinkFailure) {
            return false;
        }
    }

    /** @return bool Whether any bytes went out. */
    private function send(): bool
    {
        if ($this->outgoing === '') {
            return false;
        }
        $count = $this->socket->write(substr($this->outgoing, $this->written, self::WRITE_BYTES));
        $this->written += $count;
        if ($this->written === strlen($this->outgoing)) {
            [$this->outgoing, $this->written] = ['', 0];
        }
        return $count > 0;
    }

    /**
     * @param-out array<string, mixed>|QdError|null $answer That to the call, once it is whole.
     * @return bool Whether any bytes came in.
     */
    private function receive(array|QdError|null &$answer = null): bool
    {
        $heard = false;
        while ($answer === null && ($bytes = $this->socket->read()) !== '') {
            $heard = true;
            $this->incoming .= $bytes;
            while ($next = $this->nextReply()) {
                [$tag, $reply] = $next;
                if ($tag === self::CALL_TAG) {
                    $answer = $reply;
                } elseif ($tag === null && $answer === null) {
                    throw LinkFailure::refused($reply);
                }
            }
        }
        return $heard;
    }

    /** @return ?array{?int, array<string, mixed>|QdError} Its tag, and what it says. */
    private function nextReply(): ?array
    {
        if (strlen($this->incoming) < Codec::PREFIX_BYTES) {
            return null;
        }
        $length = unpack('N', $this->incoming)[1];
        if ($this->greeting === null && $length > self::MAX_HELLO_BYTES) {
            throw self::foreignPeer();
        }
        if (strlen($this->incoming) < Codec::PREFIX_BYTES + $length) {
            return null;
        }
        $payload = substr($this->incoming, Codec::PREFIX_BYTES, $length);
        $this->incoming = substr($this->incoming, Codec::PREFIX_BYTES + $length);
        $reply = $this->codec->decode($payload);
        [$tag, $error, $result] = (is_array($reply) ? $reply : []) + [null, null, null];
        if (is_string($error['code'] ?? null) && is_string($error['message'] ?? null)) {
            $details = array_diff_key($error, ['code' => true, 'message' => true]);
            return [$tag, new QdError($error['code'], $error['message'], $details)];
        }
        return is_int($tag) && is_array($result) ? [$tag, $result] : throw self::foreignPeer();
    }

    private static function foreignPeer(): LinkFailure
    {
        return new LinkFailure("the peer does not speak qd's protocol; check the port and the scheme", true);
    }
}
