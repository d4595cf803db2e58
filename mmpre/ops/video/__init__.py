"""Operations on clips."""
