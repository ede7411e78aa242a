<?php

declare(strict_types=1);

namespace Qd\Internal;

use Closure;
use Qd\QdError;

/**
 * Calls that outlive connections. The rules:
 * - Every call ends by its deadline.
 * - After a lost connection, a call is sent again where that is safe.
 * - A lease is sent to no log but its own. In another, its number may be someone else's.
 * - A call that may have changed something, and has no answer, fails with `outcome_unknown`.
 * - No two processes or objects share a connection or a `once` identity.
 */
final class Session
{
    private const FIRST_BACKOFF_MS = 50;
    private const MAX_BACKOFF_MS = 500;
    private const REMEMBERED_LEASES = 1000;

    private int|false|null $pid = null;
    private string $id;
    private int $seq = 0;
    /** @var array<int, true> The `seq` of each open call. A signal handler can make a call within a call. */
    private array $open = [];
    /** Null while a call has it, so that a call that ends in any exception leaves no half-used one behind. */
    private ?Link $link = null;
    /** @var array<int, ?string> The log of each recent lease, oldest first. */
    private array $leaseLogs = [];
    /** Stands in for the log of a lease that is not among them. */
    private ?string $latestTakeLog = null;

    public function __construct(private readonly Settings $settings)
    {
    }

    /**
     * @param array<string, mixed> $args
     * @param ?Closure(): bool $until Ends the wait of a `take`.
     * @return array<string, mixed>
     */
    public function call(string $op, array $args, ?string $logId = null, ?Closure $until = null): array
    {
        $this->claim();
        $call = new Call($op, $args, $this->settings->timeoutMs, $logId, $until);
        $call->logId ??= $this->logOf($call->leases());
        if (!in_array($op, Call::ONCE, true)) {
            return $this->complete($call);
        }
        // By the clock, since a descendant that gets the pid of a dead ancestor takes itself for that one.
        $seq = $this->seq = max($this->seq + 1, (int) (Clock::nowMs() * 1000));
        try {
            $this->open[$seq] = true;
            $call->args['once'] = [$this->id, $seq, array_key_first($this->open)];
            return $this->complete($call);
        } finally {
            unset($this->open[$seq]);
        }
    }

    public function close(): void
    {
        $this->takeLink()?->close();
    }

    public function __clone()
    {
        [$this->pid, $this->link] = [null, null];
    }

    /** @return array<string, mixed> */
    public function __serialize(): array
    {
        return [
            'settings' => $this->settings,
            'leaseLogs' => $this->leaseLogs,
            'latestTakeLog' => $this->latestTakeLog,
        ];
    }

    /** In a new process or a copy, leave the connection and the identity to their owner. */
    private function claim(): void
    {
        if ($this->pid !== getmypid()) {
            $this->id = bin2hex(random_bytes(16));
            $this->link = null;
            $this->open = [];
            $this->pid = getmypid();
        }
    }

    private function takeLink(): ?Link
    {
        $link = $this->link;
        $this->link = null;
        return $link;
    }

    /** @return array<string, mixed> */
    private function complete(Call $call): array
    {
        $route = new Route($this->settings->url->addresses);
        $link = $this->takeLink();
        for ($pauses = 0; $call->maySend(); $link = null) {
            if ($call->isInterrupted()) {
                $this->link = $link;
                return ['messages' => []];
            }
            if (!$address = $link?->address ?? $route->next()) {
                if ($route->isHopeless()) {
                    break;
                }
                $ceilingMs = min(self::FIRST_BACKOFF_MS * 2 ** $pauses++, self::MAX_BACKOFF_MS);
                Clock::sleepMs(min(random_int(1, (int) $ceilingMs), $call->deadline - Clock::nowMs()));
                $route->beginRound();
                continue;
            }
            try {
                $link?->resume($call->deadline);
                $link ??= new Link($address, $this->settings, $call->deadline);
                return $this->send($call, $link);
            } catch (LinkFailure $failure) {
                $route->failed($address, $failure);
            } finally {
                // A trace can keep it from being freed, and a `take` on it would go on waiting.
                if ($link !== $this->link) {
                    $link?->close();
                }
            }
        }
        throw $call->failure($route->error());
    }

    /** @return array<string, mixed> */
    private function send(Call $call, Link $link): array
    {
        do {
            try {
                $bytes = $link->prepare($call->op, $call->argsFor($link->greeting));
            } catch (QdError $unsent) {
                $this->keep($link);
                throw $unsent->is('lease_lost') ? $unsent : $call->failure($unsent);
            }
            try {
                $answer = $link->await($call, $bytes);
            } catch (LinkFailure $failure) {
                $call->loseDaemon(unanswered: true);
                throw $failure;
            }
        } while (is_array($answer) && $call->wasCutShort($answer));
        if ($answer instanceof QdError && $answer->is('not_leader')) {
            $call->loseDaemon(unanswered: false);
            throw LinkFailure::refused($answer);
        }
        $this->keep($link);
        if ($answer instanceof QdError) {
            // Rights are checked before the daemon looks for a repeat.
            throw $answer->is('unauthorized', 'forbidden') ? $call->failure($answer) : $answer;
        }
        return $call->op === 'take' ? $this->noteLease($answer, $link->greeting['log_id'] ?? null) : $answer;
    }

    private function keep(Link $link): void
    {
        $link->rest();
        $this->link = $link;
    }

    /**
     * @param array{lease?: int, ...} $taken
     * @return array{lease?: int, log_id?: ?string, ...}
     */
    private function noteLease(array $taken, ?string $logId): array
    {
        if (!isset($taken['lease'])) {
            return $taken;
        }
        unset($this->leaseLogs[$taken['lease']]);
        $this->leaseLogs[$taken['lease']] = $this->latestTakeLog = $logId;
        if (count($this->leaseLogs) > self::REMEMBERED_LEASES) {
            unset($this->leaseLogs[array_key_first($this->leaseLogs)]);
        }
        return $taken + ['log_id' => $logId];
    }

    /** @param list<int> $leases */
    private function logOf(array $leases): ?string
    {
        $logIds = array_map(fn (int $lease) => $this->leaseLogs[$lease] ?? $this->latestTakeLog, $leases);
        return self::soleLog($logIds);
    }

    /** @param list<?string> $logIds Those of the leases that one request names. */
    public static function soleLog(array $logIds): ?string
    {
        $distinct = array_values(array_unique(array_filter($logIds)));
        return count($distinct) > 1
            ? throw new QdError('lease_lost', 'the leases are from different logs')
            : $distinct[0] ?? null;
    }
}
