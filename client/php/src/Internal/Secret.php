<?php

declare(strict_types=1);

namespace Qd\Internal;

use SensitiveParameter;
use WeakMap;

/** Text that no dump, export or `serialize` shows, since it is kept outside the object. */
final class Secret
{
    /** @var WeakMap<self, string> */
    private static WeakMap $texts;

    public function __construct(#[SensitiveParameter] string $text)
    {
        self::$texts ??= new WeakMap();
        self::$texts[$this] = trim($text);
    }

    /** Empty in an unserialized copy. */
    public function reveal(): string
    {
        return self::$texts[$this] ?? '';
    }
}
