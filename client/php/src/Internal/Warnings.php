<?php

declare(strict_types=1);

namespace Qd\Internal;

use Closure;
use Throwable;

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
        $collect = static function (int $level, string $text) use (&$warnings): bool {
            $warnings = trim($warnings . ' ' . preg_replace(['/^\w+\(\): /', '/\s+/'], ['', ' '], $text));
            return true;
        };
        try {
            set_error_handler($collect);
            $result = $action();
            restore_error_handler();
            return $result;
        } catch (Throwable $error) {
            // A signal handler can throw between any two steps, even in a `finally`.
            if (self::currentHandler() === $collect) {
                restore_error_handler();
            }
            throw $error;
        }
    }

    private static function currentHandler(): mixed
    {
        $handler = set_error_handler(null);
        restore_error_handler();
        return $handler;
    }
}
