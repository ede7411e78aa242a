<?php

declare(strict_types=1);

namespace Qd\Internal;

use Qd\QdError;

/** What the messages of one take share. */
final class Lease
{
    /** The kinds of error that pass with time. */
    public const OUTAGES = ['unreachable', 'outcome_unknown', 'busy'];
    private const MAX_EXTEND_INTERVAL_MS = 60_000;

    private float $extendAt;

    public function __construct(
        private readonly Session $session,
        public readonly int $number,
        private int $lengthMs,
        public readonly ?string $logId,
    ) {
        $this->planExtend();
    }

    /** @param array<string, mixed> $args */
    public function call(string $op, array $args): void
    {
        $this->session->call($op, ['lease' => $this->number] + $args, $this->logId);
    }

    public function extend(?int $lengthMs): void
    {
        $this->call('extend', ['lease_ms' => $lengthMs ?? $this->lengthMs]);
        $this->lengthMs = $lengthMs ?? $this->lengthMs;
        $this->planExtend();
    }

    public function keepAlive(): void
    {
        if (Clock::nowMs() < $this->extendAt) {
            return;
        }
        try {
            $this->extend(null);
        } catch (QdError $error) {
            // A lease does not run while the daemon is away, so the work may well still be wanted.
            if (!$error->is('disk_full', ...self::OUTAGES)) {
                throw $error;
            }
            $this->planExtend();
        }
    }

    private function planExtend(): void
    {
        $this->extendAt = Clock::nowMs() + min($this->lengthMs / 3, self::MAX_EXTEND_INTERVAL_MS);
    }
}
