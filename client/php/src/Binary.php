<?php

declare(strict_types=1);

namespace Qd;

/** A body or a result that other languages get as bytes, even if it happens to be valid UTF-8. */
final class Binary
{
    public function __construct(public readonly string $bytes)
    {
    }
}
