<?php

declare(strict_types=1);

namespace Qd\Internal;

use Qd\QdError;
use RuntimeException;

/** A connection could not be made, or is of no more use. It never reaches the application. */
final class LinkFailure extends RuntimeException
{
    /**
     * @param bool $lasting Trying again will not help.
     * @param ?QdError $refusal What the daemon said, if it turned the connection away.
     */
    public function __construct(
        string $reason,
        public readonly bool $lasting = false,
        public readonly ?QdError $refusal = null,
    ) {
        parent::__construct($reason);
    }

    public static function refused(QdError $refusal): self
    {
        $lasting = !$refusal->is('busy', 'not_leader', 'bad_frame');
        return new self($refusal->getMessage(), $lasting, $refusal);
    }
}
