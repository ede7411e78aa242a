<?php

declare(strict_types=1);

namespace Qd\Internal;

use InvalidArgumentException;

/** What a client was made with, checked and with its defaults. */
final class Settings
{
    /** Well before the daemon forgets a client, and with it what was a repeat. */
    public const MAX_TIMEOUT_MS = 600_000;

    public readonly Url $url;
    public readonly float $silenceMs;

    public function __construct(
        Secret $url,
        private readonly Secret $token,
        public readonly ?string $name,
        public readonly int $timeoutMs,
        ?int $silenceMs,
    ) {
        $this->url = new Url($url->reveal() ? $url : new Secret(getenv('QD_URL') ?: Address::DEFAULT_HOST));
        foreach (['timeout_ms' => $timeoutMs, 'silence_ms' => $silenceMs ?? 1] as $option => $ms) {
            if ($ms < 1 || $ms > self::MAX_TIMEOUT_MS) {
                throw new InvalidArgumentException("$option must be from 1 to " . self::MAX_TIMEOUT_MS);
            }
        }
        if (!Text::isUtf8("{$this->token()?->reveal()} $name")) {
            throw new InvalidArgumentException('the token and the name must be UTF-8');
        }
        // The open connection and each address get a share of the timeout, so no frozen one uses it up.
        $addresses = count($this->url->addresses);
        $this->silenceMs = min($silenceMs ?? ($addresses > 1 ? 3000 : 10_000), $timeoutMs / ($addresses + 1));
    }

    public function token(): ?Secret
    {
        foreach ([$this->token, $this->url->token, new Secret((string) getenv('QD_TOKEN'))] as $token) {
            if ($token->reveal() !== '') {
                return $token;
            }
        }
        return null;
    }
}
