"""Operations on images, and on frames one by one."""
