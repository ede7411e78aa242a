<?php

declare(strict_types=1);

namespace Qd\Internal;

use Qd\QdError;

/** One call's search for the leader, in rounds that each try every address. */
final class Route
{
    /** @var list<Address> */
    private array $untried;
    /** @var array<string, LinkFailure> Those of this round, by the name of the address. */
    private array $failures = [];
    /** @var list<string> Those of all rounds, since the last try may have had too little time to learn much. */
    private array $reasons = [];

    /** @param non-empty-list<Address> $addresses */
    public function __construct(private readonly array $addresses)
    {
        $this->untried = $addresses;
    }

    public function beginRound(): void
    {
        [$this->untried, $this->failures] = [$this->addresses, []];
    }

    /** Null at the end of the round. */
    public function next(): ?Address
    {
        do {
            $address = array_shift($this->untried);
        } while ($address && isset($this->failures[$address->name]));
        return $address;
    }

    /** A leader that a standby names goes next, but once a round, so that stale news cannot hold us. */
    public function failed(Address $address, LinkFailure $failure): void
    {
        $this->failures[$address->name] = $failure;
        $this->reasons[] = "$address->name: {$failure->getMessage()}";
        if ($leader = Address::parse($failure->refusal?->details['leader'] ?? '')) {
            array_unshift($this->untried, $leader);
        }
    }

    /** Whether the round is over, and another would end the same way. */
    public function isHopeless(): bool
    {
        return !$this->untried && !array_filter($this->failures, fn ($failure) => !$failure->lasting);
    }

    public function error(): QdError
    {
        $refusal = $this->isHopeless() ? end($this->failures)->refusal : null;
        return $refusal ?? new QdError('unreachable', 'qd at ' . implode('; ', array_unique($this->reasons)));
    }
}
