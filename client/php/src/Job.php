<?php

declare(strict_types=1);

namespace Qd;

use InvalidArgumentException;
use Qd\Internal\Json;

/** What workers in every language agree on: a job is JSON, with headers that name its type and version. */
final class Job
{
    /** @internal */
    public const TYPE_HEADER = 'job-type';
    /** @internal */
    public const VERSION_HEADER = 'job-version';

    /**
     * A job in the form that `putMessages`, and a put in `atomic`, take.
     *
     * @param mixed ...$options Those of a put, by name.
     * @return array{body: string, headers: array<string>, ...}
     */
    public static function message(
        string $type,
        mixed $data = null,
        int $version = 1,
        mixed ...$options,
    ): array {
        if ($type === '' || $version < 1) {
            throw new InvalidArgumentException('a job has a type such as "resize", and a version from 1');
        }
        if (isset($options['body'])) {
            throw new InvalidArgumentException('the body of a job is its data, as JSON; pass data instead');
        }
        $headers = [self::TYPE_HEADER => $type, self::VERSION_HEADER => (string) $version];
        $headers += (array) ($options['headers'] ?? []);
        return ['body' => Json::encode($data), 'headers' => $headers] + $options;
    }
}
