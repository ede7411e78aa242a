<?php

declare(strict_types=1);

namespace Qd\Internal;

use Closure;

final class Warnings
{
    /**
     * Run an action, and keep its warnings from the application's error handler, which `@` does not do.
     *
     * @template T
     * @param Closure(): T $action
     * @param-out string $warnings Their text, on one line.
     * @return T
     */
    public static function capture(Closure $action, ?string &$warnings = null): mixed
    {
        $warnings = '';
        set_error_handler(static function (int $level, string $text) use (&$warnings): bool {
            $warnings = trim($warnings . ' ' . preg_replace(['/^\w+\(\): /', '/\s+/'], ['', ' '], $text));
            return true;
        });
        try {
            return $action();
        } finally {
            restore_error_handler();
        }
    }
}
