<?php

declare(strict_types=1);

namespace Qd;

use Closure;
use LogicException;
use Qd\Internal\Clock;
use Qd\Internal\Failure;
use Qd\Internal\Json;
use Qd\Internal\Lease;
use Qd\Internal\Results;
use Qd\Internal\StopSignals;
use Qd\Internal\Text;
use Throwable;

/** Hands messages to a handler one at a time. Returning acks the message, and throwing nacks it. */
final class Consumer
{
    private const POLL_MS = 30_000;
    private const PAUSE_MS = 200;
    private const MAX_LOGGED_BYTES = 1000;
    /** Failures closer together than this, beyond the time that each took, share one line of the log. */
    private const QUIET_MS = 60_000;

    private readonly Closure $log;
    private ?StopSignals $signals = null;
    private bool $stopping = false;
    /** @var array<string, array<string, float>> When each problem last had each kind of error. */
    private array $failedAt = [];

    /**
     * @param string|list<string> $queue Of several, the first that has a message.
     * @param ?int $lease_ms By default the queue's.
     * @param ?callable(string): mixed $log Gets each warning. By default `error_log`.
     */
    public function __construct(
        private readonly Client $client,
        private readonly string|array $queue,
        private readonly ?int $lease_ms = null,
        ?callable $log = null,
    ) {
        $this->log = ($log ?? 'error_log')(...);
    }

    /**
     * Run until `stop`, SIGTERM or SIGINT, or until `$limit` messages are handled.
     *
     * @param callable(Message): mixed $handler
     * @return int How many it handled.
     */
    public function run(callable $handler, ?int $limit = null): int
    {
        $this->signals = new StopSignals($this->stop(...));
        try {
            for ($handled = 0; $handled < ($limit ?? INF) && !$this->isStopping();) {
                $message = $this->take();
                if ($message && $this->isStopping()) {
                    $this->settle($message, $message->release(...));
                } elseif ($message) {
                    $this->handle($message, $handler);
                    $handled++;
                }
            }
            return $handled;
        } finally {
            $this->signals->restore();
            [$this->signals, $this->stopping] = [null, false];
        }
    }

    /** Take no more. A handler that is running finishes, and its message is settled. */
    public function stop(): void
    {
        $this->stopping = true;
    }

    /** For a long handler that would rather release its message than hold up the stop. */
    public function isStopping(): bool
    {
        $this->signals?->dispatch();
        return $this->stopping;
    }

    private function take(): ?Message
    {
        $began = Clock::nowMs();
        try {
            $options = ['wait_ms' => self::POLL_MS, 'lease_ms' => $this->lease_ms];
            return $this->client->take($this->queue, $this->isStopping(...), ...$options);
        } catch (QdError $error) {
            if (!$error->is('disk_full', ...Lease::OUTAGES)) {
                throw $error;
            }
            $this->pauseAfter($error, 'cannot take messages', $began);
            return null;
        }
    }

    /** @param callable(Message): mixed $handler */
    private function handle(Message $message, callable $handler): void
    {
        $pid = getmypid();
        $value = $failure = null;
        try {
            $value = $handler($message);
        } catch (Throwable $error) {
            $failure = $error;
        }
        if (getmypid() !== $pid) {
            // It would settle its parent's message, and go on as a second consumer.
            throw $failure ?? new LogicException('a child that a handler forks must exit, and not return');
        }
        if ($failure) {
            $when = $message->isSettled() ? ' after it was settled' : '';
            // Quoted, so that a line break in the error cannot pass for another entry of the log.
            $text = Json::encode(Text::excerpt(Failure::describe($failure), self::MAX_LOGGED_BYTES));
            ($this->log)("message $message->id failed$when: $text");
        }
        if (!$message->isSettled()) {
            $verdict = fn () => $failure ? $message->nack($failure) : $this->ack($message, $value);
            $this->settle($message, $verdict);
        }
    }

    private function ack(Message $message, mixed $value): void
    {
        if ($problem = Results::ack($message, $value)) {
            ($this->log)("message $message->id is acked without its result: $problem");
        }
    }

    /** @param Closure(): void $verdict */
    private function settle(Message $message, Closure $verdict): void
    {
        while (true) {
            $began = Clock::nowMs();
            try {
                $verdict();
                return;
            } catch (QdError $error) {
                if (!$error->is('lease_lost', 'disk_full', ...Lease::OUTAGES)) {
                    throw $error;
                }
                if (!$error->is(...Lease::OUTAGES) || $this->isStopping()) {
                    ($this->log)("message $message->id may run again: {$error->getMessage()}");
                    return;
                }
                $this->pauseAfter($error, 'cannot settle a message', $began);
            }
        }
    }

    private function pauseAfter(QdError $error, string $problem, float $began): void
    {
        if ($began - ($this->failedAt[$problem][$error->kind] ?? -INF) > self::QUIET_MS) {
            ($this->log)("$problem, still trying: {$error->getMessage()}");
        }
        $this->failedAt[$problem][$error->kind] = Clock::nowMs();
        Clock::sleepMs(self::PAUSE_MS);
    }
}
