<?php

declare(strict_types=1);

namespace Qd\Internal;

use Closure;
use Qd\QdError;

/** One request through all its tries: whether it may be sent again, and until when. */
final class Call
{
    /** The daemon recognises a repeat of these. */
    public const ONCE = [
        'put', 'ack', 'nack', 'release', 'extend', 'progress', 'cancel', 'reschedule', 'atomic',
        'insert', 'purge', 'redrive', 'configure', 'delete',
        'schedule', 'unschedule', 'trigger', 'pause_schedule', 'subscribe', 'unsubscribe', 'publish',
        'cancel_flow',
    ];
    /** These are sent again without `once`. What a lost `take` leased comes back with an attempt spent. */
    public const REPEATABLE = [
        'hello', 'ping', 'take', 'peek', 'scan', 'get', 'stats', 'queues', 'tenants', 'compact',
        'schedules', 'subscriptions', 'flow', 'flows', 'inputs',
        'attention', 'activity', 'ranking', 'errors', 'search', 'clients', 'audit',
    ];
    public const WAITING = ['take', 'pop', 'get', 'flow'];
    /** Their callers ask again for the rest, so `max` can be lowered to the daemon's limit. */
    private const MAY_RETURN_FEWER = [
        'take', 'pop', 'scan', 'tenants', 'schedules', 'subscriptions', 'flow', 'flows', 'inputs',
        'search', 'clients', 'audit',
    ];

    public float $deadline;
    /** It was sent, and never answered. */
    private bool $inDoubt = false;
    private readonly bool $waits;
    private readonly float $waitEnds;
    private float $excusedMs = 0;

    /**
     * @param array<string, mixed> $args
     * @param ?string $logId The log of the leases or ids that it names.
     * @param ?Closure(): bool $until Ends a wait.
     */
    public function __construct(
        public readonly string $op,
        public array $args,
        private readonly int $timeoutMs,
        public ?string $logId,
        private readonly ?Closure $until,
    ) {
        if (array_key_exists(0, $args)) {
            throw new QdError('bad_request', 'pass options by name, as in delay_ms: 500 or ...$options');
        }
        $waitMs = $args['wait_ms'] ?? 0;
        $this->waits = in_array($op, self::WAITING, true) && self::isCount($waitMs);
        $this->waitEnds = Clock::nowMs() + ($this->waits ? $waitMs : 0);
        $this->deadline = Clock::nowMs() + $timeoutMs;
    }

    /** @return list<int> Those that it names, also inside an `atomic`. */
    public function leases(): array
    {
        $leases = [$this->args['lease'] ?? null];
        foreach ((array) ($this->args['ops'] ?? []) as $step) {
            $leases[] = ((array) (((array) $step)[1] ?? []))['lease'] ?? null;
        }
        return array_map(intval(...), array_values(array_filter($leases, self::isCount(...))));
    }

    /**
     * Its arguments for a try that begins now.
     *
     * @param array{log_id?: string, limits?: array{messages: int}} $greeting That of the daemon.
     * @return array<string, mixed>
     */
    public function argsFor(array $greeting): array
    {
        $served = $greeting['log_id'] ?? null;
        if ($this->leases() || ($this->op === 'get' && isset($this->args['id']))) {
            $this->logId ??= $served;
        }
        if ($served !== null && ($this->logId ?? $served) !== $served) {
            $problem = "the call is for log $this->logId, and the daemon now serves log $served";
            throw new QdError($this->leases() ? 'lease_lost' : 'not_found', $problem);
        }
        $args = $this->args;
        if ($this->waits) {
            $args['wait_ms'] = (int) max(0, ceil($this->waitEnds - Clock::nowMs()));
            $this->deadline = max($this->deadline, $this->waitEnds + $this->timeoutMs);
        }
        if (in_array($this->op, self::MAY_RETURN_FEWER, true) && self::isCount($args['max'] ?? null)) {
            $args['max'] = min($args['max'], $greeting['limits']['messages'] ?? INF);
        }
        return $args;
    }

    /** The time that a request or a reply spends on its way is no delay of the daemon's. */
    public function excuse(float $ms): void
    {
        $ms = min($ms, Settings::MAX_TIMEOUT_MS - $this->timeoutMs - $this->excusedMs);
        $this->excusedMs += $ms;
        $this->deadline += $ms;
    }

    /** The daemon is gone or has stepped down, so the rest of a wait is no time to spend on finding one. */
    public function loseDaemon(bool $unanswered): void
    {
        $this->inDoubt = $this->inDoubt || $unanswered;
        $this->deadline = min($this->deadline, Clock::nowMs() + $this->timeoutMs);
    }

    public function maySend(): bool
    {
        $isSafe = !$this->inDoubt || in_array($this->op, [...self::ONCE, ...self::REPEATABLE], true);
        return $isSafe && !$this->isOverdue();
    }

    public function isOverdue(): bool
    {
        return Clock::nowMs() >= $this->deadline;
    }

    public function isInterrupted(): bool
    {
        return $this->until !== null && ($this->until)();
    }

    /**
     * A daemon that stops answers its waits early, which looks just like the answer at their end.
     *
     * @param array<string, mixed> $result
     */
    public function wasCutShort(array $result): bool
    {
        return Clock::nowMs() < $this->waitEnds && match ($this->op) {
            'get' => !in_array($result['state'], ['done', 'dead'], true),
            'flow' => $result['status'] === 'running',
            default => false,
        };
    }

    /** What to throw for an error that says nothing about what became of earlier tries. */
    public function failure(QdError $error): QdError
    {
        if (!$this->inDoubt || in_array($this->op, self::REPEATABLE, true)) {
            return $error;
        }
        $problem = "the $this->op was sent, and may or may not have taken effect ({$error->getMessage()})";
        return new QdError('outcome_unknown', $problem);
    }

    /** The daemon takes a whole float for an integer. Anything else is left for it to refuse. */
    private static function isCount(mixed $value): bool
    {
        $isNumber = is_int($value) || is_float($value);
        return $isNumber && $value > 0 && $value < 2 ** 53 && $value == floor($value);
    }
}
