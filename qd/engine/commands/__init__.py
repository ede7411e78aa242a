"""Operations and timers. Each checks, and then emits records."""
