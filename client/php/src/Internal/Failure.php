<?php

declare(strict_types=1);

namespace Qd\Internal;

use Throwable;

final class Failure
{
    private const MAX_MESSAGE_BYTES = 2000; // Leaves room for the frames in what the daemon keeps.

    /** An exception's own string begins with its causes, and shows arguments, which may be secret. */
    public static function describe(Throwable $error): string
    {
        $lines = [get_debug_type($error) . ': ' . substr($error->getMessage(), 0, self::MAX_MESSAGE_BYTES)];
        $thrownAt = ['file' => $error->getFile(), 'line' => $error->getLine()];
        foreach ([$thrownAt, ...$error->getTrace()] as $frame) {
            if (isset($frame['file']) && !str_starts_with($frame['file'], dirname(__DIR__) . '/')) {
                $lines[] = "  at {$frame['file']}:{$frame['line']}";
            }
        }
        if ($cause = $error->getPrevious()) {
            $lines[] = 'Caused by ' . self::describe($cause);
        }
        return implode("\n", $lines);
    }
}
