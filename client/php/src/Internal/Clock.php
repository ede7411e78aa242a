<?php

declare(strict_types=1);

namespace Qd\Internal;

final class Clock
{
    /** Monotonic, so that a step of the system's clock ends no timeout. */
    public static function nowMs(): float
    {
        return hrtime(true) / 1e6;
    }

    /** A signal ends it early. */
    public static function sleepMs(float $ms): void
    {
        usleep((int) max(0, $ms * 1000));
    }
}
