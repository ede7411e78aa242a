<?php

declare(strict_types=1);

namespace Qd;

use Qd\Internal\Failure;
use Qd\Internal\Json;
use Qd\Internal\Lease;
use Qd\Internal\Text;
use Throwable;

/** One delivery. Its methods throw `lease_lost` once it is no longer ours. */
final class Message
{
    private const MAX_ERROR_BYTES = 4096; // The daemon keeps no more.

    public readonly int $id;
    public readonly string $body;
    /** @var array<string> PHP makes an integer of a name such as "7". */
    public readonly array $headers;
    public readonly int $attempt;
    /** That of a job, and null for any other message. */
    public readonly ?string $type;
    /** That of a job. Null if its header is not a whole number from 1. */
    public readonly ?int $version;
    public readonly int $lease;
    public readonly ?string $log_id;
    private bool $settled = false;

    /**
     * @internal
     * @param array{
     *     id: int, body: string, attempt: int, put_at_ms: int, headers?: array<string>, priority?: int,
     *     key?: string, group?: string, tenant?: string, topic?: string, schedule?: string, flow?: string,
     *     due_at_ms?: int, keep_ms?: int, error?: string, ...
     * } $fields All that the daemon sent.
     */
    public function __construct(
        public readonly string $queue,
        public readonly array $fields,
        private readonly Lease $held,
    ) {
        ['id' => $this->id, 'body' => $this->body, 'attempt' => $this->attempt] = $fields;
        $this->headers = $fields['headers'] ?? [];
        $this->type = $this->headers[Job::TYPE_HEADER] ?? null;
        $version = $this->headers[Job::VERSION_HEADER] ?? '1';
        $this->version = preg_match('/^[1-9]\d{0,17}$/D', $version) ? (int) $version : null;
        [$this->lease, $this->log_id] = [$held->number, $held->logId];
    }

    public function json(bool $associative = true): mixed
    {
        return Json::decode($this->body, $associative);
    }

    /** @param string|Binary|null $result Stored as it is, if the message is kept. */
    public function ack(string|Binary|null $result = null): void
    {
        $this->settle('ack', ['result' => $result]);
    }

    /** Fail this attempt. The message waits `delay_ms`, or else its backoff. */
    public function nack(string|Throwable|null $error = null, ?int $delay_ms = null, bool $dead = false): void
    {
        $error = $error instanceof Throwable ? Failure::describe($error) : $error;
        $text = $error === null ? null : Text::excerpt($error, self::MAX_ERROR_BYTES);
        $this->settle('nack', ['error' => $text, 'delay_ms' => $delay_ms, 'dead' => $dead ?: null]);
    }

    /** Hand it back, with the attempt unspent. */
    public function release(?int $delay_ms = null, bool $hold_tenant = false): void
    {
        $this->settle('release', ['delay_ms' => $delay_ms, 'hold_tenant' => $hold_tenant ?: null]);
    }

    /** Make the lease, which covers all messages of its take, end `lease_ms` from now. */
    public function extend(?int $lease_ms = null): void
    {
        $this->held->extend($lease_ms);
    }

    /** Extend the lease if a third of it has passed. Otherwise this only reads the clock. */
    public function keepAlive(): void
    {
        if (!$this->settled) {
            $this->held->keepAlive();
        }
    }

    /** Say how far the work is: a string as it is, and anything else as JSON. */
    public function progress(mixed $value): void
    {
        $text = is_string($value) ? $value : Json::encode($value);
        $this->held->call('progress', ['id' => $this->id, 'value' => $text]);
    }

    public function isSettled(): bool
    {
        return $this->settled;
    }

    /** @internal */
    public function markSettled(): void
    {
        $this->settled = true;
    }

    /** @param array<string, mixed> $args */
    private function settle(string $op, array $args): void
    {
        try {
            $this->held->call($op, ['ids' => [$this->id]] + $args);
        } catch (QdError $error) {
            // The lease is left to run out: a handler that catches this must not have its failure acked.
            if ($op !== 'ack' && $error->is('disk_full', ...Lease::OUTAGES)) {
                $this->markSettled();
            }
            throw $error;
        }
        $this->markSettled();
    }
}
