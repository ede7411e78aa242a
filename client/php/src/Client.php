<?php

declare(strict_types=1);

namespace Qd;

use Closure;
use InvalidArgumentException;
use Qd\Internal\Json;
use Qd\Internal\Lease;
use Qd\Internal\Results;
use Qd\Internal\Secret;
use Qd\Internal\Session;
use Qd\Internal\Settings;
use SensitiveParameter;

/**
 * A client of qd. It connects on the first call, and a call that returns is on disk.
 *
 * Options are named arguments, with the names and units of the protocol: `put($queue, $body, delay_ms: 500)`.
 */
final class Client
{
    private Session $session;

    /**
     * @param ?string $url By default QD_URL, or qd://127.0.0.1:7733.
     * @param ?string $token By default that of the URL, or QD_TOKEN.
     * @param ?string $name Shown as the holder of this client's leases.
     * @param int $timeout_ms How long a call may take beyond its `wait_ms`, reconnecting included.
     * @param ?int $silence_ms How long a daemon may ignore even pings before the client reconnects.
     */
    public function __construct(
        #[SensitiveParameter] ?string $url = null,
        #[SensitiveParameter] ?string $token = null,
        ?string $name = null,
        int $timeout_ms = 5000,
        ?int $silence_ms = null,
    ) {
        // PHP 8.1 ignores the attribute, but its traces show what a parameter holds now.
        [$url, $token] = [new Secret($url ?? ''), new Secret($token ?? '')];
        $this->session = new Session(new Settings($url, $token, $name, $timeout_ms, $silence_ms));
    }

    /**
     * Any operation of the protocol.
     *
     * @param array<string, mixed> $args
     * @param ?string $log_id Send it to no other log.
     * @return array<string, mixed>
     */
    public function call(string $op, array $args = [], ?string $log_id = null): array
    {
        return $this->session->call($op, $args, $log_id);
    }

    /** @return int The id. */
    public function put(string $queue, string|Binary $body, mixed ...$options): int
    {
        return $this->call('put', ['queue' => $queue, 'body' => $body] + $options)['ids'][0];
    }

    /**
     * All or none, each with the same options.
     *
     * @param array<string|Binary> $bodies
     * @return list<int>
     */
    public function putMany(string $queue, array $bodies, mixed ...$options): array
    {
        return $this->call('put', ['queue' => $queue, 'bodies' => array_values($bodies)] + $options)['ids'];
    }

    /**
     * All or none, each with options of its own.
     *
     * @param array<array{body: string|Binary, ...}> $messages
     * @return array{ids: list<int>, duplicates: list<int>, replaced: list<int>}
     */
    public function putMessages(string $queue, array $messages, mixed ...$options): array
    {
        $args = ['queue' => $queue, 'messages' => array_values($messages)] + $options;
        return $this->call('put', $args) + ['replaced' => []];
    }

    /** Put a job, with `$data` as JSON, for a worker in any language. */
    public function enqueue(
        string $queue,
        string $type,
        mixed $data = null,
        int $version = 1,
        mixed ...$options,
    ): int {
        return $this->put($queue, ...Job::message($type, $data, $version, ...$options));
    }

    /** What the handler of a kept job returned: decoded from JSON, or with `$raw` as it is stored. */
    public function result(string $queue, int $id, int $wait_ms = 0, bool $raw = false): mixed
    {
        $result = Results::read($this->call('get', ['queue' => $queue, 'id' => $id, 'wait_ms' => $wait_ms]));
        return $raw || $result === null ? $result : Json::decode($result);
    }

    /**
     * @param string|list<string> $queue
     * @param ?Closure(): bool $until As for `takeMany`.
     */
    public function take(string|array $queue, ?Closure $until = null, mixed ...$options): ?Message
    {
        return $this->takeMany($queue, 1, $until, ...$options)[0] ?? null;
    }

    /**
     * @param string|list<string> $queue
     * @param ?Closure(): bool $until Asked ten times a second. True ends the wait.
     * @return list<Message>
     */
    public function takeMany(string|array $queue, int $max, ?Closure $until = null, mixed ...$options): array
    {
        $taken = $this->session->call('take', ['queue' => $queue, 'max' => $max] + $options, until: $until);
        if (!$taken['messages']) {
            return [];
        }
        $lease = new Lease($this->session, $taken['lease'], $taken['lease_ms'], $taken['log_id']);
        return array_map(fn ($fields) => new Message($taken['queue'], $fields, $lease), $taken['messages']);
    }

    /**
     * By `$id` or by `$key`. Only `cancelled` without `delivered` is an undo.
     *
     * @return array{cancelled: bool, delivered: ?bool, state: ?string, attempt: ?int}
     */
    public function cancel(
        string $queue,
        ?int $id = null,
        ?string $key = null,
        bool $force = false,
        bool $must = false,
    ): array {
        return $this->call('cancel', compact('queue', 'id', 'key', 'force', 'must'));
    }

    /**
     * All steps take effect, or none. A step is `[op, args]`, or to settle, `[op, $message, args?]`.
     *
     * @param array<array{0: string, 1: array<string, mixed>|Message, 2?: array<string, mixed>}> $ops
     * @return list<array<string, mixed>> The result of each.
     */
    public function atomic(array $ops): array
    {
        [$steps, $messages] = [[], []];
        foreach ($ops as $step) {
            if (!is_array($step)) {
                throw new InvalidArgumentException('a step is [op, args] or [op, $message, args]');
            }
            if (($message = $step[1] ?? null) instanceof Message) {
                $messages[] = $message;
                $step = [$step[0], ['lease' => $message->lease, 'ids' => [$message->id]] + ($step[2] ?? [])];
            }
            $steps[] = $step;
        }
        $logId = Session::soleLog(array_column($messages, 'log_id'));
        $results = $this->call('atomic', ['ops' => $steps], $logId)['results'];
        foreach ($messages as $message) {
            $message->markSettled();
        }
        return $results;
    }

    /** Drop the connection. A later call makes a new one. */
    public function close(): void
    {
        $this->session->close();
    }

    public function __clone()
    {
        $this->session = clone $this->session;
    }
}
