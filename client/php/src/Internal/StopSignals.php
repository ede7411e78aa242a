<?php

declare(strict_types=1);

namespace Qd\Internal;

use Closure;

/** Catches SIGTERM and SIGINT until `restore`, where PHP has pcntl. The application's handlers still run. */
final class StopSignals
{
    /** @var array<int, callable|int> */
    private array $previous = [];

    /** @param Closure(): void $stop */
    public function __construct(Closure $stop)
    {
        foreach (function_exists('pcntl_signal') ? [SIGTERM, SIGINT] : [] as $signal) {
            $previous = $this->previous[$signal] = pcntl_signal_get_handler($signal);
            pcntl_signal($signal, static function (int $signal, mixed $info) use ($stop, $previous): void {
                $stop();
                if (is_callable($previous)) {
                    $previous($signal, $info);
                }
            });
        }
    }

    /** Run the handlers of signals that have come. This leaves `pcntl_async_signals` to the application. */
    public function dispatch(): void
    {
        if ($this->previous) {
            pcntl_signal_dispatch();
        }
    }

    public function restore(): void
    {
        $this->dispatch();
        foreach ($this->previous as $signal => $handler) {
            pcntl_signal($signal, $handler);
        }
    }
}
