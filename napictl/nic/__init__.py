"""Finding devices, their queues, NAPIs and IRQs, and what is known of each driver."""
