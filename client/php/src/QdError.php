<?php

declare(strict_types=1);

namespace Qd;

use RuntimeException;

/** A refusal by the daemon, or a failure to reach it. Branch on `kind`. */
final class QdError extends RuntimeException
{
    /** @param array{index?: int, queue?: string, leader?: ?string} $details What else the daemon said. */
    public function __construct(
        public readonly string $kind,
        string $message,
        public readonly array $details = [],
    ) {
        parent::__construct("$kind: $message");
    }

    public function is(string ...$kinds): bool
    {
        return in_array($this->kind, $kinds, true);
    }
}
