<?php

// Usage: php produce.php ADDRESS...    Queues a mail to each, and prints its id once it is on disk.

declare(strict_types=1);

require __DIR__ . '/../php/autoload.php'; // With Composer: vendor/autoload.php

$qd = new Qd\Client();
foreach (array_slice($argv, 1) as $to) {
    echo $qd->put('mail', json_encode(['to' => $to], JSON_THROW_ON_ERROR)), "\n";
}
