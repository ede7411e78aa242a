<?php

declare(strict_types=1);

// For programs without Composer.
spl_autoload_register(static function (string $class): void {
    $file = __DIR__ . '/src/' . strtr(substr($class, strlen('Qd\\')), '\\', '/') . '.php';
    if (str_starts_with($class, 'Qd\\') && is_file($file)) {
        require $file;
    }
});
